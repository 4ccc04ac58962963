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

func TestExpires(t *testing.T) {
	for name, tt := range map[string]struct {
		issuedFor, idle time.Duration
		outage          bool
		wantLife        time.Duration
	}{
		"new keys":                   {issuedFor: 6 * time.Hour, wantLife: time.Hour},
		"just after RefreshAt":       {issuedFor: 6 * time.Hour, idle: time.Hour + time.Second, wantLife: time.Hour},
		"short-lived keys":           {issuedFor: 30 * time.Minute, idle: 10 * time.Minute, wantLife: 20 * time.Minute},
		"keys that are replaced":     {issuedFor: 30 * time.Minute, idle: 29 * time.Minute, wantLife: 30 * time.Minute},
		"an outage, with hours left": {issuedFor: 6 * time.Hour, idle: 2 * time.Hour, outage: true, wantLife: time.Hour},
		"an outage, near expiry":     {issuedFor: time.Hour, idle: 59 * time.Minute, outage: true, wantLife: 5 * time.Minute},
		"an outage, past expiry":     {issuedFor: time.Hour, idle: 2 * time.Hour, outage: true, wantLife: 5 * time.Minute},
	} {
		testbed.Run(t, name, func(t *testing.T) {
			server, client := inMemory(t)
			server.Update(func(m *imdstest.Machine) { m.CredentialLifetime = tt.issuedFor })
			p := awssdk.NewCredentialsProvider(client)
			retrieve(t, p)
			if tt.outage {
				server.Inject(imdstest.Fault{Effect: imdstest.Status(503)})
			}
			time.Sleep(tt.idle)
			assert.Equal(t, tt.wantLife, time.Until(retrieve(t, p).Expires))
		})
	}
}

func TestExpiryWindow(t *testing.T) {
	for name, tt := range map[string]struct{ life, window, want time.Duration }{
		"usual":       {life: time.Hour, window: 5 * time.Minute, want: 55 * time.Minute},
		"too wide":    {life: time.Hour, window: 2 * time.Hour, want: 15 * time.Minute},
		"little left": {life: 10 * time.Minute, window: 5 * time.Minute, want: 10 * time.Minute},
	} {
		testbed.Run(t, name, func(t *testing.T) {
			keys, err := awssdk.NewCredentialsProvider(nil).AdjustExpiresBy(aws.Credentials{Expires: time.Now().Add(tt.life)}, -tt.window)
			require.NoError(t, err)
			assert.Equal(t, tt.want, time.Until(keys.Expires))
		})
	}
}

func TestCacheHasNewKeysWithinAnHour(t *testing.T) {
	for _, window := range []time.Duration{0, 5 * time.Minute, 2 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			server, client := inMemory(t)
			cache := aws.NewCredentialsCache(awssdk.NewCredentialsProvider(client), func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = window })
			first := retrieve(t, cache)
			server.RotateCredentials()
			for range 60 {
				retrieve(t, cache)
				time.Sleep(time.Minute)
			}
			assert.NotEqual(t, first.AccessKeyID, retrieve(t, cache).AccessKeyID, "with a window of %v", window)
		})
	}
}

func TestInvalidateBringsNewKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, client := inMemory(t)
		cache := aws.NewCredentialsCache(awssdk.NewCredentialsProvider(client))
		first := retrieve(t, cache)
		server.RotateCredentials()
		time.Sleep(time.Minute)
		cache.Invalidate()
		assert.NotEqual(t, first.AccessKeyID, retrieve(t, cache).AccessKeyID)
	})
}

func TestLivesThroughAnOutage(t *testing.T) {
	for name, effect := range map[string]imdstest.Effect{"500": imdstest.Status(500), "hang": imdstest.Hang()} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, client := inMemory(t)
				server.Update(func(m *imdstest.Machine) { m.CredentialLifetime = 70 * time.Minute })
				cache := aws.NewCredentialsCache(awssdk.NewCredentialsProvider(client))
				first := retrieve(t, cache)

				const outage = 80 * time.Minute
				server.ClearRequests()
				heal := server.Inject(imdstest.Fault{Effect: effect})
				for start := time.Now(); time.Since(start) < outage; time.Sleep(2 * time.Second) {
					asked := time.Now()
					require.Equal(t, first.AccessKeyID, retrieve(t, cache).AccessKeyID)
					require.LessOrEqual(t, time.Since(asked), time.Second)
				}
				assert.NotEmpty(t, server.Requests())
				assert.LessOrEqual(t, len(server.Requests()), 600, "too many requests")
				heal()
				for start := time.Now(); retrieve(t, cache).AccessKeyID == first.AccessKeyID; time.Sleep(time.Second) {
					require.LessOrEqual(t, time.Since(start), 5*time.Minute+45*time.Second, "no new keys after the outage") // An old SDK comes back only at Expires.
				}
			})
		})
	}
}

func TestRemovedRoleIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, client := inMemory(t)
		p := awssdk.NewCredentialsProvider(client)
		cache := aws.NewCredentialsCache(p)
		retrieve(t, cache)
		server.Update(func(m *imdstest.Machine) { m.Identities = nil })
		time.Sleep(7 * time.Hour)
		_, err := p.Retrieve(t.Context())
		assert.ErrorIs(t, err, imds.ErrNoIdentity)

		// A recent SDK logs the error and gives out the old keys, as for its own provider.
		if keys, err := cache.Retrieve(t.Context()); err == nil {
			assert.True(t, keys.Expired(), "the keys of a removed role look valid")
		} else {
			assert.ErrorIs(t, err, imds.ErrNoIdentity)
		}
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
