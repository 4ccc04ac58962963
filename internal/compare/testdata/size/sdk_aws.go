//go:build sdk_aws

package main

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
)

func init() {
	uses = append(uses, func(ctx context.Context) {
		fmt.Println(imds.New(imds.Options{}).GetInstanceIdentityDocument(ctx, nil))
		fmt.Println(aws.NewCredentialsCache(ec2rolecreds.New()).Retrieve(ctx))
	})
}
