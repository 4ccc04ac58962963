package azuresdk_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/cloudmeta/cloudmeta/azure"
	"github.com/cloudmeta/cloudmeta/azure/azuresdk"
	"github.com/cloudmeta/cloudmeta/gcp"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/testbed"
)

var vault = []string{"https://vault.azure.net/.default"}

func inMemory(t *testing.T, p imds.Provider, server *imdstest.Server) *imds.Client {
	t.Cleanup(func() { server.Close() })
	return testbed.Client(t, p, server)
}

// echo is a service that answers with the request's own headers.
type echo struct{}

func (echo) Do(r *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: r.Header, Body: http.NoBody, Request: r}, nil
}

// sender returns a function that sends a request through the SDK's pipeline, and
// returns the authorization that the service saw.
func sender(t *testing.T, credential azcore.TokenCredential, service policy.Transporter, url string) func() (string, error) {
	pipeline := runtime.NewPipeline("test", "v1.0.0",
		runtime.PipelineOptions{PerRetry: []policy.Policy{runtime.NewBearerTokenPolicy(credential, vault, nil)}},
		&policy.ClientOptions{Transport: service})
	return func() (string, error) {
		req, err := runtime.NewRequest(t.Context(), http.MethodGet, url)
		if err != nil {
			return "", err
		}
		resp, err := pipeline.Do(req)
		if err != nil {
			return "", err
		}
		return resp.Header.Get("Authorization"), resp.Body.Close()
	}
}

func TestAuthorizesARequest(t *testing.T) {
	server := imdstest.NewAzure()
	defer server.Close()
	server.Update(func(m *imdstest.Machine) { m.Identities = append(m.Identities, imdstest.Identity{ClientID: "chosen"}) })
	endpoint, err := server.Listen("")
	if err != nil {
		t.Fatal(err)
	}
	client := testbed.Client(t, azure.Provider(nil), nil, func(o *imds.Options) { o.Endpoint = endpoint })
	service := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Authorization", r.Header.Get("Authorization"))
	}))
	defer service.Close()

	credential := azuresdk.NewTokenCredential(client, &imds.CredentialsOptions{ClientID: "chosen", Scopes: []string{"https://unused.example"}})
	got, err := sender(t, credential, service.Client(), service.URL)()
	if err != nil {
		t.Fatal(err)
	}
	issued, err := client.Credentials(t.Context(), &imds.CredentialsOptions{ClientID: "chosen", Scopes: vault})
	if err != nil || got != "Bearer "+issued.AccessToken.Reveal() {
		t.Errorf("the service saw %q, want the token %q; error %v", got, issued.AccessToken.Reveal(), err)
	}
	if query := server.Requests()[0].Query; query.Get("resource") != "https://vault.azure.net" || query.Get("client_id") != "chosen" {
		t.Errorf("the token request had %v", query)
	}
}

func TestPolicyComesBackAtRefreshAt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := imdstest.NewAzure()
		client := inMemory(t, azure.Provider(nil), server)
		send := sender(t, azuresdk.NewTokenCredential(client, nil), echo{}, "https://vault.example")
		first, _ := send()
		issued, err := client.Credentials(t.Context(), &imds.CredentialsOptions{Scopes: vault})
		if err != nil {
			t.Fatal(err)
		}
		server.RotateCredentials()
		time.Sleep(time.Until(issued.RefreshAt) + time.Second)
		if got, err := send(); got != first || err != nil {
			t.Errorf("while renewing: %q, %v; want %q", got, err, first)
		}
		time.Sleep(31 * time.Second) // the policy's own pause between visits
		if got, err := send(); got == first || err != nil {
			t.Errorf("after renewal: %q, %v; want a new token", got, err)
		}
	})
}

func TestOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const life = 20 * time.Minute
		server := imdstest.NewAzure()
		server.Update(func(m *imdstest.Machine) { m.CredentialLifetime = life })
		send := sender(t, azuresdk.NewTokenCredential(inMemory(t, azure.Provider(nil), server), nil), echo{}, "https://vault.example")
		start := time.Now()
		first, _ := send()
		heal := server.Inject(imdstest.Fault{Effect: imdstest.Status(500)})
		for ; time.Since(start) < life; time.Sleep(time.Second) {
			asked := time.Now()
			if got, err := send(); got != first || err != nil || time.Since(asked) > 0 {
				t.Fatalf("%v in: %q, %v after %v", time.Since(start), got, err, time.Since(asked))
			}
		}
		if n := len(server.Requests()); n < 2 || n > 300 {
			t.Errorf("%d requests in the 600 s between RefreshAt and expiry", n)
		}
		time.Sleep(time.Second)
		if got, err := send(); !errors.Is(err, imds.ErrUnavailable) {
			t.Errorf("after expiry: %q, %v; want ErrUnavailable", got, err)
		}
		heal()
		time.Sleep(10 * time.Second)
		if got, err := send(); got == first || err != nil {
			t.Errorf("after the outage: %q, %v; want a new token", got, err)
		}
	})
}

func TestRequests(t *testing.T) {
	for name, tt := range map[string]struct {
		opts    *imds.CredentialsOptions
		request policy.TokenRequestOptions
		want    error
	}{
		"tenant from a challenge": {nil, policy.TokenRequestOptions{Scopes: vault, TenantID: "any", EnableCAE: true}, nil},
		"scope from the options":  {&imds.CredentialsOptions{Scopes: vault}, policy.TokenRequestOptions{}, nil},
		"no scope":                {nil, policy.TokenRequestOptions{}, imds.ErrInvalid},
		"two scopes":              {nil, policy.TokenRequestOptions{Scopes: []string{"a", "b"}}, imds.ErrInvalid},
		"claims":                  {nil, policy.TokenRequestOptions{Scopes: vault, Claims: "{}"}, errors.ErrUnsupported},
		"unknown identity":        {&imds.CredentialsOptions{ClientID: "none"}, policy.TokenRequestOptions{Scopes: vault}, imds.ErrNoIdentity},
	} {
		t.Run(name, func(t *testing.T) {
			client := inMemory(t, azure.Provider(nil), imdstest.NewAzure())
			token, err := azuresdk.NewTokenCredential(client, tt.opts).GetToken(t.Context(), tt.request)
			if !errors.Is(err, tt.want) || (token.Token == "") != (err != nil) {
				t.Errorf("got %q, %v; want error %v", token.Token, err, tt.want)
			}
		})
	}
}

func TestRefusesAnotherCloud(t *testing.T) {
	for _, client := range []*imds.Client{nil, inMemory(t, gcp.Provider(nil), imdstest.NewGCP())} {
		if got, err := sender(t, azuresdk.NewTokenCredential(client, nil), echo{}, "https://vault.example")(); !errors.Is(err, imds.ErrInvalid) {
			t.Errorf("got %q, %v; want ErrInvalid", got, err)
		}
	}
}
