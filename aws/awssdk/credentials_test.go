package awssdk_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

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
	if err != nil {
		t.Fatal(err)
	}
	return server, testbed.Client(t, provider.Provider(nil), nil, func(o *imds.Options) { o.Endpoint = endpoint })
}

func retrieve(t *testing.T, p aws.CredentialsProvider) aws.Credentials {
	t.Helper()
	keys, err := p.Retrieve(t.Context())
	if err != nil || !keys.HasKeys() || keys.Expired() {
		t.Fatalf("Retrieve: has keys %t, expired %t, error %v", keys.HasKeys(), keys.Expired(), err)
	}
	return keys
}

func TestSignsARequest(t *testing.T) {
	_, client := onLoopback(t)
	keys := retrieve(t, aws.NewCredentialsCache(awssdk.NewCredentialsProvider(client)))
	issued, err := client.Credentials(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	now := time.Now()
	sign := func(keys aws.Credentials) http.Header {
		req := httptest.NewRequest(http.MethodGet, "https://sts.example/", nil)
		if err := v4.NewSigner().SignHTTP(t.Context(), keys, req, "UNSIGNED-PAYLOAD", "sts", "eu-west-1", now); err != nil {
			t.Fatal(err)
		}
		return req.Header
	}
	got := sign(keys)
	want := sign(aws.Credentials{AccessKeyID: issued.AccessKeyID, SecretAccessKey: issued.SecretAccessKey.Reveal(), SessionToken: issued.SessionToken.Reveal()})
	for _, name := range []string{"Authorization", "X-Amz-Security-Token"} {
		if got.Get(name) == "" || got.Get(name) != want.Get(name) {
			t.Errorf("%s = %q, want %q", name, got.Get(name), want.Get(name))
		}
	}
}

func TestCacheComesBackAtRefreshAt(t *testing.T) {
	for _, window := range []time.Duration{0, 2 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			server, client := inMemory(t)
			cache := aws.NewCredentialsCache(awssdk.NewCredentialsProvider(client), func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = window })
			first := retrieve(t, cache)
			issued, err := client.Credentials(t.Context(), nil)
			if err != nil || !first.Expires.Equal(issued.RefreshAt) {
				t.Fatalf("Expires = %v, want %v; error %v", first.Expires, issued.RefreshAt, err)
			}
			server.RotateCredentials()
			time.Sleep(time.Until(issued.RefreshAt))
			retrieve(t, cache) // starts the renewal
			time.Sleep(time.Second)
			if retrieve(t, cache).AccessKeyID == first.AccessKeyID {
				t.Error("the SDK still has the old keys a second after RefreshAt")
			}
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
					if keys := retrieve(t, cache); keys.AccessKeyID != first.AccessKeyID || time.Since(asked) > time.Second {
						t.Fatalf("got %s after %v", keys.AccessKeyID, time.Since(asked))
					}
				}
				if n := len(server.Requests()); n == 0 || n > int(outage.Seconds())/2 {
					t.Errorf("%d requests in %v", n, outage)
				}
				heal()
				for start := time.Now(); retrieve(t, cache).AccessKeyID == first.AccessKeyID; time.Sleep(time.Second) {
					if time.Since(start) > 45*time.Second {
						t.Fatal("no new keys after the outage")
					}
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
		if _, err := cache.Retrieve(t.Context()); !errors.Is(err, imds.ErrNoIdentity) {
			t.Errorf("Retrieve = %v, want ErrNoIdentity", err)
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
			if !errors.Is(err, imds.ErrInvalid) || !strings.Contains(err.Error(), "awssdk") {
				t.Errorf("got %v, want ErrInvalid from awssdk", err)
			}
		}
	}
	if n := len(server.Requests()); n != 0 {
		t.Errorf("%d requests were sent", n)
	}
}
