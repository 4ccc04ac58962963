//go:build ours_hetzner

package main

import (
	"context"

	"github.com/cloudmeta/cloudmeta/clouds/hetzner"
	"github.com/cloudmeta/cloudmeta/imds"
)

func init() {
	uses = append(uses, func(ctx context.Context) {
		if client, err := imds.New(hetzner.Provider(nil), nil); err == nil {
			useOurs(ctx, client)
		}
	})
}
