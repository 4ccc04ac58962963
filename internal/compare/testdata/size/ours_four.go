//go:build ours_four

package main

import (
	"context"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/azure"
	"github.com/cloudmeta/cloudmeta/gcp"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/openstack"
)

func init() {
	uses = append(uses, func(ctx context.Context) {
		four := []imds.Provider{gcp.Provider(nil), azure.Provider(nil), openstack.Provider(nil), aws.Provider(nil)}
		if client, err := imds.Detect(ctx, four, nil); err == nil {
			useOurs(ctx, client)
		}
	})
}
