// Package azuresdk gives the Azure SDK for Go its tokens from an [imds.Client].
package azuresdk

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/cloudmeta/cloudmeta/imds"
)

// A TokenCredential is an [azcore.TokenCredential] for a VM's managed identity.
// It is safe for concurrent use.
type TokenCredential struct {
	client *imds.Client
	opts   imds.CredentialsOptions
}

var _ azcore.TokenCredential = (*TokenCredential)(nil)

// NewTokenCredential returns a credential that reads from client. It does no
// I/O. Opts chooses the identity, and nil is the VM's default one. Its Scopes
// serve only a request that names none.
func NewTokenCredential(client *imds.Client, opts *imds.CredentialsOptions) *TokenCredential {
	c := &TokenCredential{client: client}
	if opts != nil {
		c.opts = *opts
		c.opts.Scopes = slices.Clone(opts.Scopes)
	}
	return c
}

// GetToken returns a token for exactly one scope, as [imds.Client.Credentials]
// does. RefreshOn is [imds.Credentials.RefreshAt], so the SDK's bearer-token
// policy comes back when the client is ready to renew.
//
// TenantID and EnableCAE are ignored, since a managed identity has one tenant
// and the service takes neither. Claims cannot be met, and are
// [errors.ErrUnsupported]. A client for another cloud is [imds.ErrInvalid].
func (c *TokenCredential) GetToken(ctx context.Context, request policy.TokenRequestOptions) (azcore.AccessToken, error) {
	opts := c.opts
	if len(request.Scopes) > 0 {
		opts.Scopes = request.Scopes
	}
	refuse := func(kind error, why string) (azcore.AccessToken, error) {
		e := &imds.Error{Op: "credentials", Err: fmt.Errorf("%w: %s", kind, why)}
		if c.client != nil {
			e.Cloud = c.client.Cloud()
		}
		return azcore.AccessToken{}, e
	}
	switch {
	case c.client == nil || c.client.Cloud() != imds.Azure:
		// Another cloud's token would be sent to Azure.
		return refuse(imds.ErrInvalid, "azuresdk needs a client for Azure")
	case len(opts.Scopes) == 0:
		// The client's default is Resource Manager, too strong a token to guess at.
		return refuse(imds.ErrInvalid, "the token request names no scope")
	case request.Claims != "":
		return refuse(errors.ErrUnsupported, "a managed identity cannot answer a claims challenge")
	}
	token, err := c.client.Credentials(ctx, &opts)
	if err != nil {
		return azcore.AccessToken{}, err
	}
	return azcore.AccessToken{Token: token.AccessToken.Reveal(), ExpiresOn: token.Expires, RefreshOn: token.RefreshAt}, nil
}
