package clients

import (
	"net/http"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	ec2imds "github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

// The clients in this file are for a fake clock. Their transport is the fake itself,
// so they have no dialer and can reach nothing else.

// AWSInMemory returns the AWS SDK's metadata client.
func AWSInMemory(fake *imdstest.Server) *ec2imds.Client {
	return ec2imds.New(ec2imds.Options{Endpoint: "http://" + madeUpHost, HTTPClient: &http.Client{Transport: fake}})
}

// AzureInMemory returns azidentity's credential for the system-assigned identity.
func AzureInMemory(fake *imdstest.Server) (*azidentity.ManagedIdentityCredential, error) {
	return azidentity.NewManagedIdentityCredential(&azidentity.ManagedIdentityCredentialOptions{
		ClientOptions: azcore.ClientOptions{Transport: rehost{madeUpHost, &http.Client{Transport: fake}}},
	})
}

// GoogleInMemory points the reads of Google's metadata package at the fake, for
// the whole process, until restore is called.
func GoogleInMemory(fake *imdstest.Server) (restore func()) {
	client := googleHTTP("hc")
	fenced := client.Transport
	client.Transport = fake
	return func() { client.Transport = fenced }
}
