// Package awssdk connects an [imds.Client] to the AWS SDK for Go v2.
//
// [NewCredentialsProvider] signs the SDK's requests with the instance's role.
// [NewIMDSClient] stands in for the SDK's own metadata client. With a client for
// another cloud, every call of either fails with [imds.ErrInvalid].
package awssdk

import (
	"fmt"

	"github.com/cloudmeta/cloudmeta/imds"
)

// check matters most on OpenStack, which serves EC2's paths with other meanings.
func check(client *imds.Client, op string) error {
	switch {
	case client == nil:
		return &imds.Error{Op: op, Err: fmt.Errorf("%w: awssdk was given no client", imds.ErrInvalid)}
	case client.Cloud() != imds.AWS:
		return &imds.Error{Cloud: client.Cloud(), Op: op, Err: fmt.Errorf("%w: awssdk needs a client for AWS", imds.ErrInvalid)}
	}
	return nil
}
