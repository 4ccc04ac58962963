package main

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func TestRun(t *testing.T) {
	for name, tt := range map[string]struct {
		server func() *imdstest.Server
		want   string
		err    error
	}{
		"aws":       {server: imdstest.NewAWS, want: "AWS keys in eu-west-1, to be renewed in 1h0m0s\n"},
		"azure":     {server: imdstest.NewAzure, want: "Azure token, to be renewed in 12h0m0s\n"},
		"gcp":       {server: imdstest.NewGCP, want: "GCP token, valid for 1h0m0s\n"},
		"openstack": {server: imdstest.NewOpenStack, err: errors.ErrUnsupported},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := tt.server()
				defer server.Close()
				var out strings.Builder
				err := run(t.Context(), &out, &imds.Options{Endpoint: "127.0.0.1:1", Transport: server})
				if out.String() != tt.want || !errors.Is(err, tt.err) {
					t.Errorf("got %q, %v; want %q, %v", &out, err, tt.want, tt.err)
				}
			})
		})
	}
}
