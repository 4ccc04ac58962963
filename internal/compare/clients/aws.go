package clients

import (
	"context"
	"io"
	"net"
	"syscall"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	ec2imds "github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
)

// AWSHTTP returns the AWS SDK's default HTTP client, fenced in. The check is in
// the dialer's Control because the SDK replaces a transport's DialContext.
func (f *Fence) AWSHTTP() *awshttp.BuildableClient {
	return awshttp.NewBuildableClient().WithDialerOptions(func(d *net.Dialer) {
		d.Control = func(_, addr string, _ syscall.RawConn) error { return f.admit(addr) }
	})
}

// AWS returns the AWS SDK's metadata client.
func (f *Fence) AWS() *ec2imds.Client {
	return ec2imds.New(ec2imds.Options{Endpoint: f.URL(), HTTPClient: f.AWSHTTP()})
}

// AWSCredentials returns the role's credentials behind the SDK's cache, as
// config.LoadDefaultConfig arranges them.
func AWSCredentials(client ec2rolecreds.GetMetadataAPIClient, opts ...func(*aws.CredentialsCacheOptions)) *aws.CredentialsCache {
	return aws.NewCredentialsCache(ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = client }), opts...)
}

// AWSRead returns the text at a path below /latest/meta-data/.
func AWSRead(ctx context.Context, client ec2rolecreds.GetMetadataAPIClient, path string) (string, error) {
	out, err := client.GetMetadata(ctx, &ec2imds.GetMetadataInput{Path: path})
	if err != nil {
		return "", err
	}
	defer out.Content.Close()
	body, err := io.ReadAll(out.Content)
	return string(body), err
}
