// Package cloudmeta reads the instance metadata service of whichever cloud a
// program runs on: AWS, Azure, GCP, OpenStack, Alibaba Cloud, Tencent Cloud,
// DigitalOcean, Oracle Cloud or Hetzner.
//
// [Detect] returns an [imds.Client], which gives the machine's identity,
// addresses, credentials and interruption events. A program for one cloud can
// pass that cloud's provider to [imds.New] instead, and link no other.
package cloudmeta

import (
	"context"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/azure"
	"github.com/cloudmeta/cloudmeta/clouds/alibaba"
	"github.com/cloudmeta/cloudmeta/clouds/digitalocean"
	"github.com/cloudmeta/cloudmeta/clouds/hetzner"
	"github.com/cloudmeta/cloudmeta/clouds/oracle"
	"github.com/cloudmeta/cloudmeta/clouds/tencent"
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
// that settles a tie in detection. AWS is the last of the first four because it is
// the most imitated.
func Providers() []imds.Provider {
	return []imds.Provider{
		gcp.Provider(nil), azure.Provider(nil), openstack.Provider(nil), aws.Provider(nil),
		alibaba.Provider(nil), tencent.Provider(nil), digitalocean.Provider(nil), oracle.Provider(nil), hetzner.Provider(nil),
	}
}
