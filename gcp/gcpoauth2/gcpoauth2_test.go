package gcpoauth2_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/oauth2"

	"github.com/cloudmeta/cloudmeta/azure"
	"github.com/cloudmeta/cloudmeta/gcp"
	"github.com/cloudmeta/cloudmeta/gcp/gcpoauth2"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/testbed"
)

func inMemory(t *testing.T, p imds.Provider, server *imdstest.Server) *imds.Client {
	t.Cleanup(func() { server.Close() })
	return testbed.Client(t, p, server)
}

func token(t *testing.T, source oauth2.TokenSource) *oauth2.Token {
	t.Helper()
	token, err := source.Token()
	if err != nil {
		t.Fatal(err)
	}
	return token
}

func TestAuthorizesARequest(t *testing.T) {
	const account = "other@demo-project.iam.gserviceaccount.com"
	server := imdstest.NewGCP()
	defer server.Close()
	server.Update(func(m *imdstest.Machine) { m.Identities = append(m.Identities, imdstest.Identity{Name: account}) })
	endpoint, err := server.Listen("")
	if err != nil {
		t.Fatal(err)
	}
	client := testbed.Client(t, gcp.Provider(nil), nil, func(o *imds.Options) { o.Endpoint = endpoint })
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Authorization", r.Header.Get("Authorization"))
	}))
	defer service.Close()

	opts := &imds.CredentialsOptions{ServiceAccount: account, Scopes: []string{"a", "b"}}
	ctx := context.WithValue(t.Context(), oauth2.HTTPClient, service.Client())
	resp, err := oauth2.NewClient(ctx, gcpoauth2.NewTokenSource(client, opts)).Get(service.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	issued, err := client.Credentials(t.Context(), opts)
	if got := resp.Header.Get("Authorization"); err != nil || got != "Bearer "+issued.AccessToken.Reveal() {
		t.Errorf("the service saw %q, want the token %q; error %v", got, issued.AccessToken.Reveal(), err)
	}
	if r := server.Requests()[0]; !strings.Contains(r.Path, account) || r.Query.Get("scopes") != "a,b" {
		t.Errorf("the token request was %s?%s", r.Path, r.Query.Encode())
	}
}

func TestCacheComesBackAtRefreshAt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := inMemory(t, gcp.Provider(nil), imdstest.NewGCP())
		cache := oauth2.ReuseTokenSource(nil, gcpoauth2.NewTokenSource(client, nil))
		first := token(t, cache)
		issued, err := client.Credentials(t.Context(), nil)
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Until(issued.RefreshAt) - time.Millisecond)
		if token(t, cache) != first {
			t.Error("the cache came back early")
		}
		time.Sleep(2 * time.Millisecond)
		if !token(t, cache).Valid() {
			t.Error("a token that is being renewed is not valid")
		}
		time.Sleep(time.Second + time.Millisecond)
		if token(t, cache).AccessToken == first.AccessToken {
			t.Error("the cache still has the old token a second after RefreshAt")
		}
	})
}

func TestOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := imdstest.NewGCP()
		cache := oauth2.ReuseTokenSource(nil, gcpoauth2.NewTokenSource(inMemory(t, gcp.Provider(nil), server), nil))
		expires := time.Now().Add(time.Hour)
		first := token(t, cache)
		heal := server.Inject(imdstest.Fault{Effect: imdstest.Status(503)})
		for time.Sleep(55 * time.Minute); time.Now().Before(expires); time.Sleep(100 * time.Millisecond) {
			asked := time.Now()
			if got := token(t, cache); got.AccessToken != first.AccessToken || got.Expiry.After(expires) || time.Since(asked) > 0 {
				t.Fatalf("%v before expiry: %q until %v, after %v", time.Until(expires), got.AccessToken, got.Expiry, time.Since(asked))
			}
		}
		if n := len(server.Requests()); n < 2 || n > 225 {
			t.Errorf("%d requests in the 225 s between RefreshAt and expiry", n)
		}
		if _, err := cache.Token(); !errors.Is(err, imds.ErrUnavailable) {
			t.Errorf("after expiry: %v, want ErrUnavailable", err)
		}
		heal()
		time.Sleep(10 * time.Second)
		if got := token(t, cache); got.AccessToken == first.AccessToken || !got.Valid() {
			t.Error("no new token after the outage")
		}
	})
}

func TestSilentServiceEndsAtTheClientsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := imdstest.NewGCP()
		server.Inject(imdstest.Fault{Effect: imdstest.Hang()})
		start := time.Now()
		_, err := gcpoauth2.NewTokenSource(inMemory(t, gcp.Provider(nil), server), nil).Token()
		if !errors.Is(err, imds.ErrTimeout) || time.Since(start) != 10*time.Second {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}

func TestRefusesAnotherCloud(t *testing.T) {
	for _, client := range []*imds.Client{nil, inMemory(t, azure.Provider(nil), imdstest.NewAzure())} {
		if _, err := gcpoauth2.NewTokenSource(client, nil).Token(); !errors.Is(err, imds.ErrInvalid) {
			t.Errorf("got %v, want ErrInvalid", err)
		}
	}
}
