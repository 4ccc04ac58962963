package clients

import (
	"context"
	"net/http"
	"strings"
	_ "unsafe" // for go:linkname

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
)

// AzureScope is Resource Manager's, which is also cloudmeta's default.
const AzureScope = "https://management.azure.com/.default"

// azidentity has no endpoint option, so it needs a transport. Copying its own
// keeps every default as shipped, its use of a proxy among them.
//
//go:linkname azureClient github.com/Azure/azure-sdk-for-go/sdk/internal/transport.DefaultHTTPClient
var azureClient *http.Client

// Azure returns azidentity's managed identity credential. A nil id is the
// system-assigned identity. All such credentials in a process share one cache.
func (f *Fence) Azure(id azidentity.ManagedIDKind) (*azidentity.ManagedIdentityCredential, error) {
	transport := azureClient.Transport.(*http.Transport).Clone()
	transport.DialContext = f.guard(transport.DialContext)
	transport.TLSNextProto = nil // it belongs to the original
	client := *azureClient
	client.Transport = transport
	return azidentity.NewManagedIdentityCredential(&azidentity.ManagedIdentityCredentialOptions{
		ID:            id,
		ClientOptions: azcore.ClientOptions{Transport: rehost{f.host, &client}},
	})
}

// rehost sends every request to host. Redirects are the client's to follow.
type rehost struct {
	host   string
	client *http.Client
}

func (r rehost) Do(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.URL.Host, req.Host = r.host, ""
	return r.client.Do(req)
}

// AzureBearer returns a function that gives the token with which an Azure SDK
// client would sign a request. Such clients keep a cache of their own in front of
// the credential's.
func AzureBearer(credential azcore.TokenCredential) func(context.Context) (string, error) {
	pipeline := runtime.NewPipeline("compare", "v0.0.0",
		runtime.PipelineOptions{PerRetry: []policy.Policy{runtime.NewBearerTokenPolicy(credential, []string{AzureScope}, nil)}},
		&policy.ClientOptions{Transport: echo{}})
	return func(ctx context.Context) (string, error) {
		req, err := runtime.NewRequest(ctx, http.MethodGet, "https://"+madeUpHost)
		if err != nil {
			return "", err
		}
		resp, err := pipeline.Do(req)
		if err != nil {
			return "", err
		}
		defer resp.Body.Close()
		return strings.TrimPrefix(resp.Request.Header.Get("Authorization"), "Bearer "), nil
	}
}

// echo answers in memory.
type echo struct{}

func (echo) Do(req *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusNoContent, Body: http.NoBody, Request: req}, nil
}
