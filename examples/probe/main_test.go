package main

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func TestProbe(t *testing.T) {
	for name, tt := range map[string]struct {
		server      func() *imdstest.Server
		preempt     bool
		broken      string // a path that fails
		cloud, last string
	}{
		"aws":            {server: imdstest.NewAWS, cloud: "aws", last: "events: none"},
		"azure":          {server: imdstest.NewAzure, cloud: "azure", last: "events: none"},
		"gcp":            {server: imdstest.NewGCP, preempt: true, cloud: "gcp", last: "event: preempt id=preempted"},
		"openstack":      {server: imdstest.NewOpenStack, cloud: "openstack", last: "events: not available here"},
		"unknown events": {server: imdstest.NewAWS, broken: "spot/", cloud: "aws", last: "public=true"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := tt.server()
				defer server.Close()
				if tt.preempt {
					if _, err := server.Preempt(time.Minute); err != nil {
						t.Fatal(err)
					}
				}
				var wantErr error
				if tt.broken != "" {
					server.Inject(imdstest.Fault{Path: tt.broken, Effect: imdstest.Status(500)})
					wantErr = imds.ErrUnavailable
				}
				var out strings.Builder
				if err := probe(t.Context(), &out, &imds.Options{Endpoint: "127.0.0.1:1", Transport: server}); !errors.Is(err, wantErr) {
					t.Errorf("probe = %v, want %v", err, wantErr)
				}
				m, got := server.Machine(), out.String()
				if !strings.HasPrefix(got, "cloud: "+tt.cloud+"\nid: "+m.ID+"\n") || !strings.HasSuffix(got, tt.last+"\n") ||
					!strings.Contains(got, "address: "+m.Interfaces[0].Private[0].String()+" public=false\n") {
					t.Errorf("probe printed:\n%s", got)
				}
			})
		})
	}
}
