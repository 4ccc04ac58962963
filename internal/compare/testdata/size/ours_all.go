//go:build ours_all

package main

import (
	"context"

	"github.com/cloudmeta/cloudmeta"
)

func init() {
	uses = append(uses, func(ctx context.Context) {
		if client, err := cloudmeta.Detect(ctx, nil); err == nil {
			useOurs(ctx, client)
		}
	})
}
