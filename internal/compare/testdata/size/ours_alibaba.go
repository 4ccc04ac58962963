//go:build ours_alibaba

package main

import (
	"context"

	"github.com/cloudmeta/cloudmeta/clouds/alibaba"
	"github.com/cloudmeta/cloudmeta/imds"
)

func init() {
	uses = append(uses, func(ctx context.Context) {
		if client, err := imds.New(alibaba.Provider(nil), nil); err == nil {
			useOurs(ctx, client)
		}
	})
}
