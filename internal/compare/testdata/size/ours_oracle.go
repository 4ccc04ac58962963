//go:build ours_oracle

package main

import (
	"context"

	"github.com/cloudmeta/cloudmeta/clouds/oracle"
	"github.com/cloudmeta/cloudmeta/imds"
)

func init() {
	uses = append(uses, func(ctx context.Context) {
		if client, err := imds.New(oracle.Provider(nil), nil); err == nil {
			useOurs(ctx, client)
		}
	})
}
