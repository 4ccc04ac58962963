//go:build ours_azure

package main

import (
	"context"

	"github.com/cloudmeta/cloudmeta/azure"
	"github.com/cloudmeta/cloudmeta/imds"
)

func init() {
	uses = append(uses, func(ctx context.Context) {
		if client, err := imds.New(azure.Provider(nil), nil); err == nil {
			useOurs(ctx, client)
		}
	})
}
