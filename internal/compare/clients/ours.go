package clients

import (
	"fmt"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

// NewFake returns the emulator of a cloud, or nil for an unknown one.
func NewFake(cloud imds.Cloud) *imdstest.Server {
	switch cloud {
	case imds.AWS:
		return imdstest.NewAWS()
	case imds.Azure:
		return imdstest.NewAzure()
	case imds.GCP:
		return imdstest.NewGCP()
	case imds.OpenStack:
		return imdstest.NewOpenStack()
	}
	for _, p := range cloudmeta.Providers() {
		if p.Cloud == cloud {
			return imdstest.NewTable(p.About.Sample)
		}
	}
	return nil
}

// Cloudmeta returns our client for the fake. It keeps its private transport,
// which is part of what is measured: given an endpoint, that dials nothing else.
func (f *Fence) Cloudmeta(cloud imds.Cloud, opts imds.Options) (*imds.Client, error) {
	opts.Endpoint = f.URL()
	for _, p := range cloudmeta.Providers() {
		if p.Cloud == cloud {
			return imds.New(p, &opts)
		}
	}
	return nil, fmt.Errorf("no provider for %q", cloud)
}
