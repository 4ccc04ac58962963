package doctor

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/cloudmeta/cloudmeta/imds"
)

// chosenEndpoint returns the address that the user set, if there is one.
func (x *exam) chosenEndpoint() string {
	endpoint := cmp.Or(x.Options.Endpoint, os.Getenv("CLOUDMETA_ENDPOINT"), x.provider.EndpointOverride)
	if x.Cloud == "" { // any vendor's variable may have steered detection
		for _, p := range x.Services {
			endpoint = cmp.Or(endpoint, p.EndpointOverride)
		}
	}
	return strings.TrimSpace(endpoint)
}

// address names where requests went, for the report.
func (x *exam) address() string {
	const unknown = "the metadata address"
	if x.client == nil {
		return cmp.Or(x.chosenEndpoint(), unknown)
	}
	return cmp.Or(x.client.Health().Endpoint, unknown)
}

// endpointPathLocked returns a finding if the endpoint has a path, under which the
// service has refused requests and served none.
func (x *exam) endpointPathLocked() *Finding {
	endpoint := x.chosenEndpoint()
	if _, rest, ok := strings.Cut(endpoint, "://"); ok {
		endpoint = rest
	}
	_, path, _ := strings.Cut(strings.TrimRight(endpoint, "/"), "/")
	refused := slices.DeleteFunc(slices.Clone(x.attempts), func(a imds.Attempt) bool {
		return a.Status < http.StatusBadRequest || a.Status > http.StatusMethodNotAllowed
	})
	served := slices.ContainsFunc(x.attempts, func(a imds.Attempt) bool { return a.Status/100 == 2 })
	if path == "" || served || len(refused) == 0 {
		return nil
	}
	return x.finding(verdictEndpointPath, x.redactPaths(fmt.Sprintf("the path is /%s; under it, %s", path, describe(refused))))
}
