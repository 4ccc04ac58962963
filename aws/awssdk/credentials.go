package awssdk

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/cloudmeta/cloudmeta/imds"
)

// recheck is how long the SDK may keep keys that are due for renewal. Its visits
// cost no request, since the client spaces out its own.
const recheck = time.Second

// A CredentialsProvider is an [aws.CredentialsProvider] for the instance's role.
// It is safe for concurrent use, with or without an [aws.CredentialsCache].
type CredentialsProvider struct {
	client *imds.Client
}

// The provider has neither HandleFailToRefresh nor UsesRefreshLifecycle. The
// client rides out an outage without an error, so all they could hide is the
// error that matters: that the role is gone.
var (
	_ aws.CredentialsProvider                     = (*CredentialsProvider)(nil)
	_ aws.AdjustExpiresByCredentialsCacheStrategy = (*CredentialsProvider)(nil)
)

// NewCredentialsProvider returns a provider that reads from client. It does no
// I/O.
func NewCredentialsProvider(client *imds.Client) *CredentialsProvider {
	return &CredentialsProvider{client: client}
}

// Retrieve returns the role's keys, as [imds.Client.Credentials] does.
//
// Their Expires is when the SDK should ask again, which is the only schedule
// that its cache knows. That is [imds.Credentials.RefreshAt], or a second from
// now once that has passed. So the SDK keeps signing through an outage, even
// with expired keys, as AWS intends. The client has the true expiry.
func (p *CredentialsProvider) Retrieve(ctx context.Context) (aws.Credentials, error) {
	if err := check(p.client, "credentials"); err != nil {
		return aws.Credentials{}, err
	}
	keys, err := p.client.Credentials(ctx, nil)
	if err != nil {
		return aws.Credentials{}, err
	}
	askAgain := keys.RefreshAt
	if now := time.Now().Round(0); !askAgain.After(now) {
		askAgain = now.Add(recheck)
	}
	return aws.Credentials{
		AccessKeyID:     keys.AccessKeyID,
		SecretAccessKey: keys.SecretAccessKey.Reveal(),
		SessionToken:    keys.SessionToken.Reveal(),
		Source:          "cloudmeta",
		CanExpire:       true,
		Expires:         askAgain,
	}, nil
}

// AdjustExpiresBy makes the SDK's cache ignore its ExpiryWindow. Expires is early
// already, and a window on top could make the keys look expired on arrival.
func (p *CredentialsProvider) AdjustExpiresBy(keys aws.Credentials, _ time.Duration) (aws.Credentials, error) {
	return keys, nil
}
