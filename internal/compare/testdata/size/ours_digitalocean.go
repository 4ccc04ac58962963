//go:build ours_digitalocean

package main

import (
	"context"

	"github.com/cloudmeta/cloudmeta/clouds/digitalocean"
	"github.com/cloudmeta/cloudmeta/imds"
)

func init() {
	uses = append(uses, func(ctx context.Context) {
		if client, err := imds.New(digitalocean.Provider(nil), nil); err == nil {
			useOurs(ctx, client)
		}
	})
}
