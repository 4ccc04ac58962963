//go:build ours

package main

import (
	"context"
	"fmt"

	"github.com/cloudmeta/cloudmeta/imds"
)

// useOurs watches too, since that is what the library is embedded for.
func useOurs(ctx context.Context, client *imds.Client) {
	fmt.Println(client.Instance(ctx))
	fmt.Println(client.Credentials(ctx, nil))
	for update, err := range client.Watch(ctx, nil) {
		fmt.Println(update, err)
	}
}
