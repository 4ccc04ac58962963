// Package cloudmeta reads the instance metadata service of whichever cloud a
// program runs on: AWS, Azure, GCP or OpenStack.
//
// [Detect] returns an [imds.Client], which gives the machine's identity,
// addresses, credentials and interruption events. A program for one cloud can
// pass that cloud's provider to [imds.New] instead, and link no other.
package cloudmeta

import (
	"context"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/azure"
	"github.com/cloudmeta/cloudmeta/gcp"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/openstack"
)

// Detect returns a client for the cloud that this machine runs on, within 2 s.
// It is [imds.Detect] over [Providers]. The caller should close the client.
func Detect(ctx context.Context, opts *imds.Options) (*imds.Client, error) {
	return imds.Detect(ctx, Providers(), opts)
}

// Providers returns the built-in providers with default options, in the order
// that settles a tie in detection. AWS is last because it is the most imitated.
func Providers() []imds.Provider {
	return []imds.Provider{gcp.Provider(nil), azure.Provider(nil), openstack.Provider(nil), aws.Provider(nil)}
}
