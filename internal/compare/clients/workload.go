package clients

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"
)

// AWSDefaultChain returns the credentials that the AWS SDK finds by itself from the
// environment, as in a container. It reads no shared file.
func (f *Fence) AWSDefaultChain() (aws.CredentialsProvider, error) {
	cfg, err := config.LoadDefaultConfig(context.Background(),
		config.WithHTTPClient(f.AWSHTTP()),
		config.WithEndpointCredentialOptions(func(o *endpointcreds.Options) { o.HTTPClient = f.AWSHTTP() }),
		config.WithSharedConfigFiles([]string{}), config.WithSharedCredentialsFiles([]string{}))
	return cfg.Credentials, err
}
