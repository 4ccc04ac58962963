//go:build ours_gcp

package main

import (
	"context"

	"github.com/cloudmeta/cloudmeta/gcp"
	"github.com/cloudmeta/cloudmeta/imds"
)

func init() {
	uses = append(uses, func(ctx context.Context) {
		if client, err := imds.New(gcp.Provider(nil), nil); err == nil {
			useOurs(ctx, client)
		}
	})
}
