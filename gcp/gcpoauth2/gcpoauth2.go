// Package gcpoauth2 gives Google's client libraries, and anything else that takes
// an [oauth2.TokenSource], their tokens from an [imds.Client].
package gcpoauth2

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"

	"github.com/cloudmeta/cloudmeta/imds"
)

// minLife is how long before a token's expiry Google's own source renews it.
const minLife = 225 * time.Second

// A TokenSource is an [oauth2.TokenSource] for a VM's service account. It is safe
// for concurrent use, with or without [oauth2.ReuseTokenSource]. Make one and share
// it: each holds a timer until the token that it last gave out is due for renewal.
type TokenSource struct {
	client *imds.Client
	opts   imds.CredentialsOptions

	renewal atomic.Int64 // when the latest timer fires, in Unix nanoseconds
}

var _ oauth2.TokenSource = (*TokenSource)(nil)

// NewTokenSource returns a source that reads from client. It does no I/O. The
// options choose the service account and scopes; nil means the VM's defaults.
func NewTokenSource(client *imds.Client, opts *imds.CredentialsOptions) *TokenSource {
	s := &TokenSource{client: client}
	if opts != nil {
		s.opts = *opts
		s.opts.Scopes = slices.Clone(opts.Scopes)
	}
	s.opts.MinLife = max(s.opts.MinLife, minLife)
	return s
}

// Token returns an access token, as [imds.Client.Credentials] does. It waits for
// at most [imds.Options.Timeout], or until the client is closed. If the client is
// for another cloud, Token fails with [imds.ErrInvalid].
//
// The token has its true Expiry, and the extras that google.ComputeTokenSource
// sets, by which Google's gRPC clients decide whether they may use DirectPath.
func (s *TokenSource) Token() (*oauth2.Token, error) {
	if s.client == nil || s.client.Cloud() != imds.GCP {
		// Without this check, oauth2 would send another cloud's token to Google.
		e := &imds.Error{Op: "credentials", Err: fmt.Errorf("%w: gcpoauth2 needs a client for GCP", imds.ErrInvalid)}
		if s.client != nil {
			e.Cloud = s.client.Cloud()
		}
		return nil, e
	}
	token, err := s.client.Credentials(context.Background(), &s.opts)
	if err != nil {
		return nil, err
	}
	s.renewAt(token.RefreshAt)
	bearer := &oauth2.Token{AccessToken: token.AccessToken.Reveal(), TokenType: "Bearer", Expiry: token.Expires}
	return bearer.WithExtra(map[string]any{
		"oauth2.google.tokenSource":    "compute-metadata",
		"oauth2.google.serviceAccount": cmp.Or(s.opts.ServiceAccount, "default"),
	}), nil
}

// renewAt makes the client renew its token at t. The cache in oauth2 comes back only
// 10 s before a token expires, and an outage that had begun by then would leave it
// with none.
func (s *TokenSource) renewAt(t time.Time) {
	if wait := time.Until(t); wait > 0 && s.renewal.Swap(t.UnixNano()) != t.UnixNano() {
		time.AfterFunc(wait, func() {
			defer func() { _ = recover() }()                           // The user's Trace.Call hook runs on this goroutine.
			_, _ = s.client.Credentials(context.Background(), &s.opts) // Token reports a failure that lasts.
		})
	}
}
