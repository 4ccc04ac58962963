package azuresdk_test

import (
	"context"
	"fmt"
	"log"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/cloudmeta/cloudmeta/azure"
	"github.com/cloudmeta/cloudmeta/azure/azuresdk"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func ExampleNewTokenCredential() {
	// On Azure, pass nil options in place of the emulator.
	client, err := imds.New(azure.Provider(nil), &imds.Options{Transport: imdstest.NewAzure()})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	// Any of the SDK's clients takes the credential, and then makes this call.
	credential := azuresdk.NewTokenCredential(client, nil)
	token, err := credential.GetToken(context.Background(), policy.TokenRequestOptions{
		Scopes: []string{"https://storage.azure.com/.default"},
	})
	fmt.Println(token.RefreshOn.Before(token.ExpiresOn), err)
	// Output: true <nil>
}
