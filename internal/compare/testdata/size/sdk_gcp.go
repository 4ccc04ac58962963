//go:build sdk_gcp

package main

import (
	"context"
	"fmt"

	"cloud.google.com/go/compute/metadata"
	"golang.org/x/oauth2/google"
)

func init() {
	uses = append(uses, func(ctx context.Context) {
		fmt.Println(metadata.InstanceIDWithContext(ctx))
		fmt.Println(google.ComputeTokenSource("").Token())
	})
}
