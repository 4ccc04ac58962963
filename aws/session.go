package aws

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/kit"
)

// ErrHopLimit means that the service answers reads, but its answers to token
// requests never arrive. The likely cause is a hop limit too low for a
// container. It matches [imds.ErrUnavailable].
var ErrHopLimit error = hopLimitError{}

type hopLimitError struct{}

func (hopLimitError) Error() string {
	return "reads are answered but the IMDSv2 token request is not, likely because of the hop limit"
}
func (hopLimitError) Unwrap() error { return imds.ErrUnavailable }

const hopLimitHint = "raise the limit with `aws ec2 modify-instance-metadata-options --instance-id ID " +
	"--http-put-response-hop-limit 2` (3 behind Cilium or nested containers), or run with hostNetwork: true"

// errTokenRefused marks a refusal from something that stands in front of EC2.
var errTokenRefused = errors.New("the service requires an IMDSv2 token")

const (
	tokenPath   = "/latest/api/token"
	tokenHeader = "X-Aws-Ec2-Metadata-Token"
	ttlHeader   = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
	tokenTTL    = 6 * 60 * 60 // seconds; the longest, so that a token outlasts most outages
)

func session(tokenRequired bool) *imds.Session {
	return &imds.Session{
		Header: tokenHeader,
		Open:   openSession,
		Fallback: func(ctx context.Context, conn *imds.Conn, cause error) error {
			if errors.Is(cause, imds.ErrTimeout) {
				return afterSilence(ctx, conn, tokenRequired)
			}
			return afterRefusal(ctx, conn, tokenRequired, cause)
		},
	}
}

func openSession(ctx context.Context, conn *imds.Conn) (imds.Secret, time.Time, error) {
	type grant struct {
		token   imds.Secret
		expires time.Time
	}
	req := imds.Request{Method: http.MethodPut, Path: tokenPath, Header: http.Header{ttlHeader: {strconv.Itoa(tokenTTL)}}}
	g, err := imds.Fetch(ctx, conn, req, func(r *imds.Response) (grant, error) {
		token, err := r.Text()
		if err != nil || strings.ContainsFunc(token, func(c rune) bool { return c <= ' ' || c > '~' }) {
			return grant{}, errors.New("not a session token")
		}
		ttl, err := strconv.Atoi(r.Header.Get(ttlHeader))
		if err != nil || ttl <= 0 || ttl > tokenTTL {
			ttl = tokenTTL
		}
		return grant{imds.NewSecret(token), r.Sent.Add(time.Duration(ttl) * time.Second)}, nil
	})
	return g.token, g.expires, err
}

// tryRead sends a read with no valid token, and returns the status of any
// refusal. It asks for the identity document because a look-alike that passed
// would give 404 on the event paths, and so look quiet for ever.
func tryRead(ctx context.Context, conn *imds.Conn, header http.Header) (status int, err error) {
	_, err = imds.Fetch(ctx, conn, imds.Request{Path: documentPath, Header: header, Check: func(r *imds.Response) error {
		if r.Status == http.StatusUnauthorized && r.Header.Get("Server") == "EC2ws" {
			return r.Fail(fmt.Errorf("%w: %w", imds.ErrDenied, errTokenRefused), "")
		}
		return nil
	}}, parseDocument)
	return kit.Status(err), err
}

func afterSilence(ctx context.Context, conn *imds.Conn, tokenRequired bool) error {
	var header http.Header
	if tokenRequired {
		// A bad token shows as well as none whether reads are answered.
		header = http.Header{tokenHeader: {"none"}}
	}
	status, err := tryRead(ctx, conn, header)
	if status == http.StatusUnauthorized || err == nil && tokenRequired {
		return &imds.Error{Path: tokenPath, Err: ErrHopLimit, Hint: hopLimitHint}
	}
	return err
}

func afterRefusal(ctx context.Context, conn *imds.Conn, tokenRequired bool, cause error) error {
	refusal := &imds.Error{Path: tokenPath, Status: kit.Status(cause), Attempts: 1}
	refusal.Err = fmt.Errorf("%w: no IMDSv2 token was given", imds.ErrDenied)
	switch refusal.Status {
	case http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed:
	default:
		return cause
	}
	if tokenRequired {
		refusal.Hint = "IMDSv1 is disabled here; check that the service is switched on, and that no proxy refuses the PUT"
		return refusal
	}
	switch status, err := tryRead(ctx, conn, nil); {
	case err == nil:
		return nil
	case status == http.StatusUnauthorized:
		if errors.Is(err, errTokenRefused) {
			refusal.Err = fmt.Errorf("%w, and %w", refusal.Err, errTokenRefused)
		}
		refusal.Hint = "a proxy likely refuses the PUT or adds X-Forwarded-For to it; go around the proxy"
	case status == http.StatusForbidden:
		refusal.Hint = "the service is likely switched off: `aws ec2 modify-instance-metadata-options --instance-id ID --http-endpoint enabled`"
	case status == http.StatusNotFound:
		refusal.Hint = "there is no identity document either, so this is likely not EC2"
	default:
		return err
	}
	return refusal
}
