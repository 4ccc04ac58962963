//go:build sdk_azure

package main

import (
	"context"
	"fmt"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
)

func init() {
	uses = append(uses, func(ctx context.Context) {
		if credential, err := azidentity.NewManagedIdentityCredential(nil); err == nil {
			fmt.Println(credential.GetToken(ctx, policy.TokenRequestOptions{}))
		}
	})
}
