package main

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func TestRun(t *testing.T) {
	for platform, tt := range map[string]struct {
		server func() *imdstest.Server
		metric string
	}{
		"aws_ec2":            {server: imdstest.NewAWS, metric: "cloudmeta.token.refreshes"},
		"azure.vm":           {server: imdstest.NewAzure, metric: "cloudmeta.feed.age"},
		"gcp_compute_engine": {server: imdstest.NewGCP, metric: "cloudmeta.feed.event.count"},
		"openstack_nova":     {server: imdstest.NewOpenStack, metric: "cloudmeta.breaker.status"},
	} {
		t.Run(platform, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := tt.server()
				defer server.Close()
				var out strings.Builder
				if err := run(t.Context(), &out, imds.Options{Endpoint: "127.0.0.1:1", Transport: server}); err != nil {
					t.Fatal(err)
				}
				for _, want := range []string{"cloud.platform=" + platform, "span: cloudmeta instance", "metric: " + tt.metric} {
					if !strings.Contains(out.String(), want) {
						t.Errorf("no %q in:\n%s", want, &out)
					}
				}
			})
		})
	}
}
