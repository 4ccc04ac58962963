// Package gcpoauth2 gives Google's client libraries, and anything else that takes
// an [oauth2.TokenSource], their tokens from an [imds.Client].
package gcpoauth2

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/oauth2"

	"github.com/cloudmeta/cloudmeta/imds"
)

const (
	// expiryMargin is how long before a token's Expiry oauth2 stops using it.
	expiryMargin = 10 * time.Second
	// recheckInterval is how long oauth2 may cache a token that is due for renewal.
	// It can be short because the client answers from memory and limits its own requests.
	recheckInterval = time.Second
)

// A TokenSource is an [oauth2.TokenSource] for a VM's service account. It is safe
// for concurrent use, with or without [oauth2.ReuseTokenSource].
type TokenSource struct {
	client *imds.Client
	opts   imds.CredentialsOptions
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
	return s
}

// Token returns an access token, as [imds.Client.Credentials] does. It waits for
// at most [imds.Options.Timeout], or until the client is closed. If the client is
// for another cloud, Token fails with [imds.ErrInvalid].
//
// The token's Expiry may be earlier than the true expiry, which
// [imds.Client.Credentials] reports, and is never later. The cache in oauth2 goes
// by Expiry alone, so it is set to make the cache ask again at
// [imds.Credentials.RefreshAt], or in a second once that has passed.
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
	refreshAt := token.RefreshAt
	if now := time.Now().Round(0); !refreshAt.After(now) {
		refreshAt = now.Add(recheckInterval)
	}
	expiry := refreshAt.Add(expiryMargin)
	if expiry.After(token.Expires) {
		expiry = token.Expires
	}
	return &oauth2.Token{AccessToken: token.AccessToken.Reveal(), TokenType: "Bearer", Expiry: expiry}, nil
}
