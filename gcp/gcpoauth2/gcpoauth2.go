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
	// margin is how long before its Expiry oauth2 stops using a token.
	margin = 10 * time.Second
	// recheck is how long oauth2 may keep a token that is due for renewal. Its
	// visits cost no request, since the client spaces out its own.
	recheck = time.Second
)

// A TokenSource is an [oauth2.TokenSource] for a VM's service account. It is safe
// for concurrent use, with or without [oauth2.ReuseTokenSource].
type TokenSource struct {
	client *imds.Client
	opts   imds.CredentialsOptions
}

var _ oauth2.TokenSource = (*TokenSource)(nil)

// NewTokenSource returns a source that reads from client. It does no I/O. Opts
// chooses the service account and scopes, and nil is the VM's own.
func NewTokenSource(client *imds.Client, opts *imds.CredentialsOptions) *TokenSource {
	s := &TokenSource{client: client}
	if opts != nil {
		s.opts = *opts
		s.opts.Scopes = slices.Clone(opts.Scopes)
	}
	return s
}

// Token returns an access token, as [imds.Client.Credentials] does. It waits for
// at most [imds.Options.Timeout], or until the client is closed. A client for
// another cloud is [imds.ErrInvalid].
//
// Expiry is the only schedule that oauth2's cache knows, so it is set to bring
// the cache back at [imds.Credentials.RefreshAt], or in a second once that has
// passed. It is never later than the true expiry, which the client has.
func (s *TokenSource) Token() (*oauth2.Token, error) {
	if s.client == nil || s.client.Cloud() != imds.GCP {
		// Another cloud's token would be sent to Google.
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
	askAgain := token.RefreshAt
	if now := time.Now().Round(0); !askAgain.After(now) {
		askAgain = now.Add(recheck)
	}
	expiry := askAgain.Add(margin)
	if expiry.After(token.Expires) {
		expiry = token.Expires
	}
	return &oauth2.Token{AccessToken: token.AccessToken.Reveal(), TokenType: "Bearer", Expiry: expiry}, nil
}
