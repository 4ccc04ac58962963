package main

import (
	"fmt"
	"net/http"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

// about describes Nimbus to the cloudmeta command and to otelimds. Every field is
// optional.
func about() imds.About {
	return imds.About{
		Name: "Nimbus",
		OTelAttributes: func(imds.Instance) map[string]string {
			return map[string]string{"cloud.platform": "nimbus_compute"}
		},
		// The sample is Nimbus's side of the protocol, which the tests run against.
		Sample: imds.Sample{
			Paths: map[string]string{
				"POST /nimbus/v1/session": `{"token": "s-1", "seconds": 600}`,
				"/nimbus/v1/machine":      `{"id": "vm-42", "name": "web-1", "size": "large", "hall": "b", "addresses": ["10.8.0.42"]}`,
				"/nimbus/v1/notices":      `{"notices": []}`,
			},
			Header: http.Header{"Nimbus-Session": {"s-1"}},
			Events: map[string]func(time.Time) (path, body string){
				"preempt": func(at time.Time) (path, body string) {
					return "/nimbus/v1/notices", fmt.Sprintf(`{"notices": [{"id": "n-7", "action": "reclaim", "at": %q}]}`, at.Format(time.RFC3339))
				},
			},
		},
	}
}
