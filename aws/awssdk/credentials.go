package awssdk

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/cloudmeta/cloudmeta/imds"
)

// recheckInterval is how long the SDK may cache keys that are due for renewal.
// It can be short because the client answers from memory and limits its own requests.
const recheckInterval = time.Second

// A CredentialsProvider is an [aws.CredentialsProvider] for the instance's role.
// It is safe for concurrent use, with or without an [aws.CredentialsCache].
type CredentialsProvider struct {
	client *imds.Client
}

// The provider leaves out the SDK's optional HandleFailToRefresh and
// UsesRefreshLifecycle methods on purpose. The client already serves cached keys
// during an outage, so they would only hide real errors, such as a removed role.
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
// Expires is not the keys' true expiry, which [imds.Client.Credentials] reports.
// The SDK's cache calls Retrieve again only at Expires, so it is set to
// [imds.Credentials.RefreshAt], or to a second from now once that has passed.
// During an outage the SDK therefore keeps signing, even with expired keys, as
// AWS intends.
func (p *CredentialsProvider) Retrieve(ctx context.Context) (aws.Credentials, error) {
	if err := checkClient(p.client, "credentials"); err != nil {
		return aws.Credentials{}, err
	}
	keys, err := p.client.Credentials(ctx, nil)
	if err != nil {
		return aws.Credentials{}, err
	}
	refreshAt := keys.RefreshAt
	if now := time.Now().Round(0); !refreshAt.After(now) {
		refreshAt = now.Add(recheckInterval)
	}
	return aws.Credentials{
		AccessKeyID:     keys.AccessKeyID,
		SecretAccessKey: keys.SecretAccessKey.Reveal(),
		SessionToken:    keys.SessionToken.Reveal(),
		Source:          "cloudmeta",
		CanExpire:       true,
		Expires:         refreshAt,
	}, nil
}

// AdjustExpiresBy makes the SDK's cache ignore its ExpiryWindow. Retrieve
// already sets Expires early, and moving it earlier still could make new keys
// look expired.
func (p *CredentialsProvider) AdjustExpiresBy(keys aws.Credentials, _ time.Duration) (aws.Credentials, error) {
	return keys, nil
}
