package clients

import (
	"net/http"
	_ "unsafe" // for go:linkname

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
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
