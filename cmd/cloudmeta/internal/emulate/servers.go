package emulate

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

// DefaultCloud is emulated if neither --provider nor the scenario names one.
const DefaultCloud = imds.AWS

// builtIn holds the emulators that package imdstest has in code. Any other cloud
// is served from its provider's About.Sample, and needs no entry in this file.
var builtIn = map[imds.Cloud]func() *imdstest.Server{
	imds.AWS:       imdstest.NewAWS,
	imds.Azure:     imdstest.NewAzure,
	imds.GCP:       imdstest.NewGCP,
	imds.OpenStack: imdstest.NewOpenStack,
}

// preemptCodes holds those emulators' own words for a Spot notice.
var preemptCodes = map[imds.Cloud]string{imds.AWS: "terminate", imds.Azure: "Preempt", imds.GCP: "preempted"}

// serverFor returns a function that makes a server for the provider's cloud.
func serverFor(p imds.Provider) (func() *imdstest.Server, error) {
	if newServer := builtIn[p.Cloud]; newServer != nil {
		return newServer, nil
	}
	if len(p.About.Sample.Paths) == 0 {
		return nil, &failure.Failure{Kind: "unsupported", Message: fmt.Sprintf("the %s provider has no sample to serve", p.Cloud)}
	}
	return func() *imdstest.Server { return imdstest.NewTable(p.About.Sample) }, nil
}

// eventCode turns the code in --event into the one that the cloud's server takes.
func eventCode(cloud imds.Cloud, code string) string {
	if strings.EqualFold(code, "preempt") {
		return cmp.Or(preemptCodes[cloud], "preempt")
	}
	return code
}

// enableMigrationNotice reads the key without which the GCP emulator, like GCP,
// gives no notice of a migration. Other servers just refuse the request.
func enableMigrationNotice(server *imdstest.Server) {
	r, err := http.NewRequest(http.MethodGet, "http://emulator/computeMetadata/v1/instance/maintenance-event", nil)
	if err != nil {
		return
	}
	r.Header.Set("Metadata-Flavor", "Google")
	if resp, err := server.RoundTrip(r); err == nil {
		_ = resp.Body.Close()
	}
}
