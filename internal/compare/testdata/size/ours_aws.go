//go:build ours_aws

package main

import (
	"context"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/imds"
)

func init() {
	uses = append(uses, func(ctx context.Context) {
		if client, err := imds.New(aws.Provider(nil), nil); err == nil {
			useOurs(ctx, client)
		}
	})
}
