package imds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/flight"
	"github.com/cloudmeta/cloudmeta/imds/internal/session"
	"github.com/cloudmeta/cloudmeta/retry"
)

// tokenRenewalPause spaces out failed renewals of a token that is still valid.
const tokenRenewalPause = 10 * time.Second

func (conn *Conn) isTokenRequest() bool { return conn.class == conn.client.classes.token }

// sessionToken returns the token for a request, or nil if it needs none. It waits
// only if the client has no valid one.
func (conn *Conn) sessionToken(ctx context.Context) (*session.Token, error) {
	c := conn.client
	if c.provider.Session == nil || conn.isTokenRequest() {
		return nil, nil
	}
	open := call{op: "session", class: c.classes.token, work: asWork(c.negotiateSession)}
	state, token := c.session.Current()
	if state != session.Missing {
		if c.session.Fresh() == nil {
			c.refreshInBackground(ctx, &c.session, tokenRenewalPause, c.asRefresh(open))
		}
		return token, nil
	}
	// The token request retries without limit, because polls wait for it too. So a
	// caller with a limit stops waiting at each of its failures, which uses up an attempt.
	stopWaiting := func(r flight.RequestState) bool {
		return conn.class.policy.MaxAttempts > 0 && r.NextAttemptAt.After(time.Now()) && r.Cause != nil
	}
	err := retry.PauseHedge(ctx, func() (err error) {
		token, err = typed[*session.Token](conn.doNested(ctx, open, stopWaiting))
		return err
	})
	return token, err
}

// negotiateSession connects the provider's Session to the client's.
func (c *Client) negotiateSession(ctx context.Context, conn *Conn) (*session.Token, error) {
	if token := c.session.Fresh(); token != nil {
		return token, nil // Another flight ended just before this one began.
	}
	fallbackTracker := conn.track()
	defer fallbackTracker.end(ctx)
	service := session.Service{
		Request: func(ctx context.Context, silence *session.SilenceDetector) (session.Grant, error) {
			watched := *conn
			watched.silence = silence
			return c.requestToken(ctx, &watched)
		},
		IsRefusal:       func(err error) bool { return errors.Is(err, ErrDenied) },
		OnFallbackError: func(err error) { fallbackTracker.update(func(r *flight.RequestState) { r.Cause = toError(err) }) },
	}
	if fallback := c.provider.Session.Fallback; fallback != nil {
		service.TryWithout = func(ctx context.Context, refusal error) error {
			return fallback(ctx, conn, cmp.Or(refusal, ErrTimeout))
		}
	}

	before, _ := c.session.Current()
	token, err := c.session.Open(ctx, service)
	conn.traceRefresh(ctx, err)
	if err == nil && token.Value == "" && before != session.Waived {
		c.noTokenWarningPending.Store(true)
	}
	return token, err
}

func (c *Client) isTokenless() bool {
	state, _ := c.session.Current()
	return state == session.Waived
}

// noteTokenlessRead logs a fallback when it first brings an answer. Before that, the
// service may be another cloud's, as it often is during detection.
func (c *Client) noteTokenlessRead(ctx context.Context) {
	if c.noTokenWarningPending.Swap(false) {
		c.log(ctx, slog.LevelWarn, "no session token; sending requests without one", nil)
	}
}

func (c *Client) requestToken(ctx context.Context, conn *Conn) (session.Grant, error) {
	secret, expires, err := c.provider.Session.Open(ctx, conn)
	switch token := secret.Reveal(); {
	case err != nil:
		return session.Grant{}, toError(err)
	case token == "":
		return session.Grant{}, fmt.Errorf("%w: the session token is empty", ErrMalformed)
	case strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }):
		return session.Grant{}, fmt.Errorf("%w: the session token is not printable text", ErrMalformed)
	default:
		return session.Grant{Token: token, Expires: expires}, nil
	}
}
