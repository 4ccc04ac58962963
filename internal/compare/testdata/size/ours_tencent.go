//go:build ours_tencent

package main

import (
	"context"

	"github.com/cloudmeta/cloudmeta/clouds/tencent"
	"github.com/cloudmeta/cloudmeta/imds"
)

func init() {
	uses = append(uses, func(ctx context.Context) {
		if client, err := imds.New(tencent.Provider(nil), nil); err == nil {
			useOurs(ctx, client)
		}
	})
}
