package openstack

import (
	"errors"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

// canonical/cloud-init#5422
func TestTheIPv6EndpointIsTriedOnEachOwnInterface(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := Provider(&Options{Source: SourceHTTP})
		p.Endpoints = func() []string {
			return endpoints([]net.Interface{
				{Name: "lo", Flags: net.FlagUp}, {Name: "veth12", Flags: net.FlagUp}, {Name: "ens2"},
				{Name: "eth0", Flags: net.FlagUp}, {Name: "ens4", Flags: net.FlagUp},
			})
		}
		tb.Equal(t, p.Endpoints(), []string{"http://169.254.169.254", "http://[fe80::a9fe:a9fe%25eth0]", "http://[fe80::a9fe:a9fe%25ens4]"})

		server := imdstest.NewOpenStack()
		client := tb.Client(t, p, tb.Transport(func(r *http.Request) (*http.Response, error) {
			if !strings.HasSuffix(r.URL.Hostname(), "%ens4") {
				return nil, &net.OpError{Op: "dial", Err: errors.New("network is unreachable")}
			}
			return server.RoundTrip(r)
		}), func(o *imds.Options) { o.Endpoint = "" })
		tb.Takes(t, 0, 0, func() { tb.Must(client.Instance(t.Context()))(t) })
		tb.Equal(t, client.Health().Endpoint, "http://[fe80::a9fe:a9fe%25ens4]")
	})
}
