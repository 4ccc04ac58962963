package awssdk_test

import (
	"context"
	"fmt"
	"log"

	awsv2 "github.com/aws/aws-sdk-go-v2/aws"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/aws/awssdk"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func ExampleNewCredentialsProvider() {
	// On EC2, pass nil options in place of the emulator.
	client, err := imds.New(aws.Provider(nil), &imds.Options{Transport: imdstest.NewAWS()})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	cfg := awsv2.Config{Credentials: awsv2.NewCredentialsCache(awssdk.NewCredentialsProvider(client))}
	keys, err := cfg.Credentials.Retrieve(context.Background())
	fmt.Println(keys.Source, keys.HasKeys(), err)
	// Output: cloudmeta true <nil>
}

func ExampleNewIMDSClient() {
	// On EC2, pass nil options in place of the emulator.
	client, err := imds.New(aws.Provider(nil), &imds.Options{Transport: imdstest.NewAWS()})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	sdk := awssdk.NewIMDSClient(client) // was: ec2imds.NewFromConfig(cfg)
	out, err := sdk.GetRegion(context.Background(), nil)
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(out.Region)
	// Output: eu-west-1
}
