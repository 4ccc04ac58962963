// Sdk-credentials gives the vendor's SDK its credentials on whichever cloud it
// runs on, and shows that they work without printing a secret.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/aws/awssdk"
	"github.com/cloudmeta/cloudmeta/azure/azuresdk"
	"github.com/cloudmeta/cloudmeta/gcp/gcpoauth2"
	"github.com/cloudmeta/cloudmeta/imds"
)

func main() {
	if err := run(context.Background(), os.Stdout, nil); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, opts *imds.Options) error {
	client, err := cloudmeta.Detect(ctx, opts)
	if err != nil {
		return err
	}
	defer client.Close() // it must stay open for as long as the SDK is in use

	switch client.Cloud() {
	case imds.AWS:
		return onAWS(ctx, out, client)
	case imds.Azure:
		return onAzure(ctx, out, client)
	case imds.GCP:
		return onGCP(out, client)
	}
	return fmt.Errorf("%w: %s issues no credentials", errors.ErrUnsupported, client.Cloud())
}

func onAWS(ctx context.Context, out io.Writer, client *imds.Client) error {
	region, err := awssdk.NewIMDSClient(client).GetRegion(ctx, nil)
	if err != nil {
		return err
	}
	// Pass this to any service, as in s3.NewFromConfig(cfg).
	cfg := aws.Config{Region: region.Region, Credentials: aws.NewCredentialsCache(awssdk.NewCredentialsProvider(client))}
	keys, err := cfg.Credentials.Retrieve(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "AWS keys in %s, to be renewed in %v\n", cfg.Region, until(keys.Expires))
	return nil
}

func onAzure(ctx context.Context, out io.Writer, client *imds.Client) error {
	// Pass this to any service, as in azblob.NewClient(url, credential, nil).
	credential := azuresdk.NewTokenCredential(client, nil)
	token, err := credential.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{"https://storage.azure.com/.default"}})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Azure token, to be renewed in %v\n", until(token.RefreshOn))
	return nil
}

func onGCP(out io.Writer, client *imds.Client) error {
	// Pass this to any service, as in storage.NewClient(ctx, option.WithTokenSource(source)).
	source := gcpoauth2.NewTokenSource(client, nil)
	token, err := source.Token()
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "GCP token, valid for %v\n", until(token.Expiry))
	return nil
}

func until(t time.Time) time.Duration { return time.Until(t).Round(time.Minute) }
