package gcpoauth2_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
	require.NoError(t, err)
	return token
}

func TestAuthorizesARequest(t *testing.T) {
	const account = "other@demo-project.iam.gserviceaccount.com"
	server := imdstest.NewGCP()
	defer server.Close()
	server.Update(func(m *imdstest.Machine) { m.Identities = append(m.Identities, imdstest.Identity{Name: account}) })
	endpoint, err := server.Listen("")
	require.NoError(t, err)
	client := testbed.Client(t, gcp.Provider(nil), nil, func(o *imds.Options) { o.Endpoint = endpoint })
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Authorization", r.Header.Get("Authorization"))
	}))
	defer service.Close()

	opts := &imds.CredentialsOptions{ServiceAccount: account, Scopes: []string{"a", "b"}}
	server.Update(func(m *imdstest.Machine) { m.GCP.Scopes = opts.Scopes })
	ctx := context.WithValue(t.Context(), oauth2.HTTPClient, service.Client())
	resp, err := oauth2.NewClient(ctx, gcpoauth2.NewTokenSource(client, opts)).Get(service.URL)
	require.NoError(t, err)
	defer resp.Body.Close()
	issued, err := client.Credentials(t.Context(), opts)
	require.NoError(t, err)
	assert.Equal(t, "Bearer "+issued.AccessToken.Reveal(), resp.Header.Get("Authorization"))
	request := server.Requests()[0]
	assert.Contains(t, request.Path, account)
	assert.Equal(t, "a,b", request.Query.Get("scopes"))
}

func TestTokenHasGooglesExtras(t *testing.T) {
	server := imdstest.NewGCP()
	client, account := inMemory(t, gcp.Provider(nil), server), server.Machine().Identities[0].Name
	for asked, want := range map[string]string{"": "default", account: account} {
		got := token(t, gcpoauth2.NewTokenSource(client, &imds.CredentialsOptions{ServiceAccount: asked}))
		assert.Equal(t, "compute-metadata", got.Extra("oauth2.google.tokenSource"))
		assert.Equal(t, want, got.Extra("oauth2.google.serviceAccount"))
	}
}

func TestExpiryIsTheTokensOwn(t *testing.T) {
	for name, tt := range map[string]struct{ idle, wantLife time.Duration }{
		"new":               {idle: 0, wantLife: time.Hour},
		"before renewal":    {idle: 56 * time.Minute, wantLife: 4 * time.Minute},
		"as renewal is due": {idle: time.Hour - 225*time.Second, wantLife: time.Hour},
		"long unused":       {idle: 2*time.Hour - 230*time.Second, wantLife: time.Hour},
	} {
		testbed.Run(t, name, func(t *testing.T) {
			source := gcpoauth2.NewTokenSource(inMemory(t, gcp.Provider(nil), imdstest.NewGCP()), nil)
			token(t, source)
			time.Sleep(tt.idle)
			assert.Equal(t, tt.wantLife, time.Until(token(t, source).Expiry))
		})
	}
}

func TestRenewsBeforeTheCacheComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := imdstest.NewGCP()
		cache := oauth2.ReuseTokenSource(nil, gcpoauth2.NewTokenSource(inMemory(t, gcp.Provider(nil), server), nil))
		first := token(t, cache)
		time.Sleep(time.Until(first.Expiry) - 3*time.Minute)
		server.Inject(imdstest.Fault{Effect: imdstest.Status(503)})
		time.Sleep(30 * time.Minute)
		assert.NotEqual(t, first.AccessToken, token(t, cache).AccessToken)
	})
}

func TestAnUnusedSourceRenewsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := imdstest.NewGCP()
		token(t, gcpoauth2.NewTokenSource(inMemory(t, gcp.Provider(nil), server), nil))
		time.Sleep(24 * time.Hour)
		assert.Len(t, server.Requests(), 2)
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
			got := token(t, cache)
			require.Equal(t, first.AccessToken, got.AccessToken, "%v before expiry", time.Until(expires))
			require.False(t, got.Expiry.After(expires), "Expiry %v is later than the true one", got.Expiry)
			require.Zero(t, time.Since(asked), "a caller with a valid token had to wait")
		}
		requests := len(server.Requests())
		assert.GreaterOrEqual(t, requests, 2, "no renewal was tried")
		assert.LessOrEqual(t, requests, 225, "too many requests in the 225 s between RefreshAt and expiry")

		_, err := cache.Token()
		assert.ErrorIs(t, err, imds.ErrUnavailable, "after expiry")

		heal()
		time.Sleep(10 * time.Second)
		got := token(t, cache)
		assert.NotEqual(t, first.AccessToken, got.AccessToken, "no new token after the outage")
		assert.True(t, got.Valid())
	})
}

func TestSilentServiceEndsAtTheClientsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := imdstest.NewGCP()
		server.Inject(imdstest.Fault{Effect: imdstest.Hang()})
		start := time.Now()
		_, err := gcpoauth2.NewTokenSource(inMemory(t, gcp.Provider(nil), server), nil).Token()
		assert.ErrorIs(t, err, imds.ErrTimeout)
		assert.Equal(t, 10*time.Second, time.Since(start))
	})
}

func TestRefusesAnotherCloud(t *testing.T) {
	for _, client := range []*imds.Client{nil, inMemory(t, azure.Provider(nil), imdstest.NewAzure())} {
		_, err := gcpoauth2.NewTokenSource(client, nil).Token()
		assert.ErrorIs(t, err, imds.ErrInvalid)
	}
}

func TestAHookThatPanicsDuringARenewalEndsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		client := testbed.Client(t, gcp.Provider(nil), imdstest.NewGCP(), func(o *imds.Options) {
			o.Trace = &imds.Trace{Call: func(ctx context.Context, _ imds.Cloud, _ string) (context.Context, func(imds.CallResult)) {
				if calls.Add(1) > 1 {
					panic("the user's hook")
				}
				return ctx, nil
			}}
		})
		testbed.Must(gcpoauth2.NewTokenSource(client, nil).Token())(t)
		time.Sleep(2 * time.Hour)
		assert.EqualValues(t, 2, calls.Load())
	})
}
