package differential

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"

	"github.com/cloudmeta/cloudmeta/aws/awssdk"
	"github.com/cloudmeta/cloudmeta/azure/azuresdk"
	"github.com/cloudmeta/cloudmeta/gcp/gcpoauth2"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/compare/clients"
)

// A claim is what a provider says about a credential, besides the secret.
type claim struct {
	expires time.Time
	extras  map[string]any
}

// A source is a provider of any vendor's kind.
type source func() (claim, error)

// A pairing returns a vendor's provider and our adapter, set up alike.
type pairing func(*testing.T, *imdstest.Server, *imds.Client) (official, ours source)

// The day has one outage, which outlasts the credentials of every cloud.
const (
	outageStart = 9*time.Hour + 20*time.Minute
	outageEnd   = 17 * time.Hour
	// recovery is how long our client may leave a failing service alone.
	recovery = 45 * time.Second
	// sdkRecovery is how long the AWS SDK's cache may go on with expired keys. After
	// a failure it waits a random 60 to 90 s. It can fail once more after the outage,
	// because it has no retry quota left for the 401 that its old token gets.
	sdkRecovery = 2 * (90*time.Second + askInterval)
	askInterval = 47 * time.Second
)

// throughADay calls ask at intervals for 24 hours, with the time since the start.
func throughADay(t *testing.T, cloud imds.Cloud, pair pairing, ask func(t *testing.T, at time.Duration, official, ours source)) {
	for name, outage := range map[string]imdstest.Effect{"503": imdstest.Status(http.StatusServiceUnavailable), "silent": imdstest.Hang()} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fake, client := inMemory(t, cloud)
				if cloud == imds.Azure {
					fake.Update(func(m *imdstest.Machine) { m.CredentialLifetime = 4 * time.Hour }) // or a day would see no renewal
				}
				official, ours := pair(t, fake, client)
				time.AfterFunc(outageStart, func() { fake.Inject(imdstest.Fault{Effect: outage}) })
				time.AfterFunc(outageEnd, fake.Heal)
				for start := time.Now(); time.Since(start) < 24*time.Hour; time.Sleep(askInterval) {
					ask(t, time.Since(start), official, ours)
				}
			})
		})
	}
}

// Whenever the vendor's provider gives a credential, the adapter must give one that
// has the same extras and expires no sooner.
func TestAdaptersClaimNoLessThanTheVendors(t *testing.T) {
	for name, tt := range map[string]struct {
		cloud imds.Cloud
		pair  pairing
	}{
		"AWS":                        {cloud: imds.AWS, pair: awsProviders},
		"Azure":                      {cloud: imds.Azure, pair: azureCredentials},
		"Google":                     {cloud: imds.GCP, pair: googleSources(func(s oauth2.TokenSource) oauth2.TokenSource { return s })},
		"Google, with a 225 s cache": {cloud: imds.GCP, pair: googleSources(cacheWithMargin(225 * time.Second))},
		"Google, with a 10 s cache":  {cloud: imds.GCP, pair: googleSources(cacheWithMargin(10 * time.Second))},
	} {
		t.Run(name, func(t *testing.T) {
			throughADay(t, tt.cloud, tt.pair, func(t *testing.T, at time.Duration, official, ours source) {
				asked := time.Now()
				want, officialErr := official()
				at += time.Since(asked) // The vendors' retries can take minutes.
				got, err := ours()
				if at < outageStart || at > outageEnd+recovery {
					require.NoError(t, err, "at %v", at)
					require.True(t, got.expires.After(time.Now()), "at %v, ours has expired", at)
				}
				if at < outageStart {
					require.NoError(t, officialErr, "at %v", at)
				}
				if officialErr != nil || want.expires.Before(time.Now()) || at >= outageEnd && at <= outageEnd+recovery {
					return
				}
				require.NoError(t, err, "at %v", at)
				require.Equal(t, want.extras, got.extras, "at %v", at)
				// Google gives a life in whole seconds, which each side rounds for itself.
				require.LessOrEqual(t, want.expires.Sub(got.expires), time.Second, "at %v, the vendor's expires at %v and ours at %v", at, want.expires, got.expires)
			})
		})
	}
}

// Two caches renew at different moments, so what they give is compared at its worst.
func TestAWSCacheKeepsAsMuchLifeAsWithTheSDKsProvider(t *testing.T) {
	cached := func(t *testing.T, fake *imdstest.Server, client *imds.Client) (official, ours source) {
		return awsSource(t, clients.AWSCredentials(clients.AWSInMemory(fake))), awsSource(t, aws.NewCredentialsCache(awssdk.NewCredentialsProvider(client)))
	}
	leastOfficial, leastOurs := time.Hour, time.Hour
	throughADay(t, imds.AWS, cached, func(t *testing.T, at time.Duration, official, ours source) {
		want, got := must(official()), must(ours())
		life := time.Until(got.expires)
		beforeOutage := at < outageStart-time.Minute
		if beforeOutage || at > outageEnd+sdkRecovery {
			leastOfficial = min(leastOfficial, time.Until(want.expires))
		}
		if beforeOutage || at > outageEnd {
			leastOurs = min(leastOurs, life)
		}
		require.GreaterOrEqual(t, life, 5*time.Minute, "at %v", at)
	})
	t.Logf("the least life outside the outage: official %v, ours %v", leastOfficial, leastOurs)
	require.GreaterOrEqual(t, leastOfficial, 5*time.Minute, "the SDK's cache has changed")
	require.GreaterOrEqual(t, leastOurs.Truncate(time.Minute), leastOfficial.Truncate(time.Minute))
}

func awsProviders(t *testing.T, fake *imdstest.Server, client *imds.Client) (official, ours source) {
	role := ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = clients.AWSInMemory(fake) })
	return awsSource(t, role), awsSource(t, awssdk.NewCredentialsProvider(client))
}

func awsSource(t *testing.T, p aws.CredentialsProvider) source {
	return func() (claim, error) {
		keys, err := p.Retrieve(t.Context())
		return claim{keys.Expires, map[string]any{"CanExpire": keys.CanExpire, "AccountID": keys.AccountID}}, err
	}
}

func azureCredentials(t *testing.T, fake *imdstest.Server, client *imds.Client) (official, ours source) {
	request := policy.TokenRequestOptions{Scopes: newScope()}
	from := func(credential azcore.TokenCredential) source {
		return func() (claim, error) {
			token, err := credential.GetToken(t.Context(), request)
			return claim{token.ExpiresOn, map[string]any{"renewed before it expires": !token.RefreshOn.After(token.ExpiresOn)}}, err
		}
	}
	return from(must(clients.AzureInMemory(fake))), from(azuresdk.NewTokenCredential(client, nil))
}

// cacheWithMargin returns a wrapper whose cache renews a token that long before it
// expires. Google's own source has 225 s, and its default credentials 10 s.
func cacheWithMargin(margin time.Duration) func(oauth2.TokenSource) oauth2.TokenSource {
	return func(s oauth2.TokenSource) oauth2.TokenSource {
		return oauth2.ReuseTokenSourceWithExpiry(nil, s, margin)
	}
}

func googleSources(wrap func(oauth2.TokenSource) oauth2.TokenSource) pairing {
	from := func(s oauth2.TokenSource) source {
		return func() (claim, error) {
			token, err := s.Token()
			if err != nil {
				return claim{}, err
			}
			extras := map[string]any{"TokenType": token.TokenType, "ExpiresIn": token.ExpiresIn}
			for _, key := range []string{"oauth2.google.tokenSource", "oauth2.google.serviceAccount"} {
				extras[key] = token.Extra(key)
			}
			return claim{token.Expiry, extras}, nil
		}
	}
	return func(t *testing.T, fake *imdstest.Server, client *imds.Client) (official, ours source) {
		t.Cleanup(clients.GoogleInMemory(fake))
		return from(wrap(google.ComputeTokenSource(""))), from(wrap(gcpoauth2.NewTokenSource(client, nil)))
	}
}
