package awssdk_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	provider "github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/aws/awssdk"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/testbed"
)

func inMemory(t *testing.T) (*imdstest.Server, *imds.Client) {
	server := imdstest.NewAWS()
	t.Cleanup(func() { server.Close() })
	return server, testbed.Client(t, provider.Provider(nil), server)
}

func onLoopback(t *testing.T) (*imdstest.Server, *imds.Client) {
	server := imdstest.NewAWS()
	t.Cleanup(func() { server.Close() })
	endpoint, err := server.Listen("")
	require.NoError(t, err)
	return server, testbed.Client(t, provider.Provider(nil), nil, func(o *imds.Options) { o.Endpoint = endpoint })
}

func retrieve(t *testing.T, p aws.CredentialsProvider) aws.Credentials {
	t.Helper()
	keys, err := p.Retrieve(t.Context())
	require.NoError(t, err)
	require.True(t, keys.HasKeys(), "the keys are empty")
	require.False(t, keys.Expired(), "the keys look expired")
	return keys
}

func TestSignsARequest(t *testing.T) {
	_, client := onLoopback(t)
	keys := retrieve(t, aws.NewCredentialsCache(awssdk.NewCredentialsProvider(client)))
	issued, err := client.Credentials(t.Context(), nil)
	require.NoError(t, err)
	now := time.Now()
	sign := func(keys aws.Credentials) http.Header {
		req := httptest.NewRequest(http.MethodGet, "https://sts.example/", nil)
		require.NoError(t, v4.NewSigner().SignHTTP(t.Context(), keys, req, "UNSIGNED-PAYLOAD", "sts", "eu-west-1", now))
		return req.Header
	}
	got := sign(keys)
	want := sign(aws.Credentials{AccessKeyID: issued.AccessKeyID, SecretAccessKey: issued.SecretAccessKey.Reveal(), SessionToken: issued.SessionToken.Reveal()})
	for _, name := range []string{"Authorization", "X-Amz-Security-Token"} {
		assert.NotEmpty(t, got.Get(name), name)
		assert.Equal(t, want.Get(name), got.Get(name), name)
	}
}

func TestCacheComesBackAtRefreshAt(t *testing.T) {
	for _, window := range []time.Duration{0, 2 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			server, client := inMemory(t)
			cache := aws.NewCredentialsCache(awssdk.NewCredentialsProvider(client), func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = window })
			first := retrieve(t, cache)
			issued, err := client.Credentials(t.Context(), nil)
			require.NoError(t, err)
			require.WithinDuration(t, issued.RefreshAt, first.Expires, 0)
			server.RotateCredentials()
			time.Sleep(time.Until(issued.RefreshAt))
			retrieve(t, cache) // starts the renewal
			time.Sleep(time.Second)
			assert.NotEqual(t, first.AccessKeyID, retrieve(t, cache).AccessKeyID, "the SDK still has the old keys a second after RefreshAt")
		})
	}
}

func TestLivesThroughAnOutage(t *testing.T) {
	for name, effect := range map[string]imdstest.Effect{"500": imdstest.Status(500), "hang": imdstest.Hang()} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, client := inMemory(t)
				server.Update(func(m *imdstest.Machine) { m.CredentialLifetime = 10 * time.Minute })
				cache := aws.NewCredentialsCache(awssdk.NewCredentialsProvider(client))
				first := retrieve(t, cache)

				const outage = 20 * time.Minute
				server.ClearRequests()
				heal := server.Inject(imdstest.Fault{Effect: effect})
				for start := time.Now(); time.Since(start) < outage; time.Sleep(500 * time.Millisecond) {
					asked := time.Now()
					require.Equal(t, first.AccessKeyID, retrieve(t, cache).AccessKeyID)
					require.LessOrEqual(t, time.Since(asked), time.Second)
				}
				assert.NotEmpty(t, server.Requests())
				assert.LessOrEqual(t, len(server.Requests()), int(outage.Seconds())/2, "more than one request every 2 s")
				heal()
				for start := time.Now(); retrieve(t, cache).AccessKeyID == first.AccessKeyID; time.Sleep(time.Second) {
					require.LessOrEqual(t, time.Since(start), 45*time.Second, "no new keys after the outage")
				}
			})
		})
	}
}

func TestRemovedRoleIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, client := inMemory(t)
		cache := aws.NewCredentialsCache(awssdk.NewCredentialsProvider(client))
		retrieve(t, cache)
		server.Update(func(m *imdstest.Machine) { m.Identities = nil })
		time.Sleep(7 * time.Hour)
		_, err := cache.Retrieve(t.Context())
		assert.ErrorIs(t, err, imds.ErrNoIdentity)
	})
}

func TestRefusesAnotherCloud(t *testing.T) {
	server := imdstest.NewAWS()
	defer server.Close()
	lookAlike := provider.Provider(nil)
	lookAlike.Cloud = imds.OpenStack
	for _, client := range []*imds.Client{nil, testbed.Client(t, lookAlike, server)} {
		_, credentialsErr := awssdk.NewCredentialsProvider(client).Retrieve(context.Background())
		_, regionErr := awssdk.NewIMDSClient(client).GetRegion(context.Background(), nil)
		for _, err := range []error{credentialsErr, regionErr} {
			assert.ErrorIs(t, err, imds.ErrInvalid)
			assert.ErrorContains(t, err, "awssdk")
		}
	}
	assert.Empty(t, server.Requests())
}
