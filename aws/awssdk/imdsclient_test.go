package awssdk_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	ec2imds "github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	provider "github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/aws/awssdk"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func getMetadata(ctx context.Context, c *ec2imds.Client, path string, opts ...func(*ec2imds.Options)) (string, error) {
	out, err := c.GetMetadata(ctx, &ec2imds.GetMetadataInput{Path: path}, opts...)
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(out.Content)
	return string(body), err
}

func TestAnswersAsTheSDKDoes(t *testing.T) {
	server, client := onLoopback(t)
	server.Update(func(m *imdstest.Machine) { m.UserData = []byte("\x1f\x8b\x00<binary>\n") })
	readAll := func(c *ec2imds.Client) (got []any) {
		ctx := t.Context()
		for _, path := range []string{"", "instance-id", "/placement/region", "iam/security-credentials/"} {
			text, err := getMetadata(ctx, c, path)
			require.NoError(t, err)
			got = append(got, text)
		}
		region, err := c.GetRegion(ctx, nil)
		require.NoError(t, err)
		doc, err := c.GetInstanceIdentityDocument(ctx, nil)
		require.NoError(t, err)
		info, err := c.GetIAMInfo(ctx, nil)
		require.NoError(t, err)
		dynamic, err := c.GetDynamicData(ctx, &ec2imds.GetDynamicDataInput{Path: "instance-identity/signature"})
		require.NoError(t, err)
		userData, err := c.GetUserData(ctx, nil)
		require.NoError(t, err)
		body, err := io.ReadAll(io.MultiReader(dynamic.Content, userData.Content))
		require.NoError(t, err)
		return append(got, region.Region, doc.InstanceIdentityDocument, info.InstanceProfileArn, body)
	}
	usual := ec2imds.New(ec2imds.Options{
		Endpoint: client.Health().Endpoint, ClientEnableState: ec2imds.ClientEnabled,
		HTTPClient: &http.Client{Transport: &http.Transport{}}, // no proxy, and no 500 ms limit
	})
	if diff := cmp.Diff(readAll(usual), readAll(awssdk.NewIMDSClient(client))); diff != "" {
		t.Errorf("(-usual +drop-in):\n%s", diff)
	}
}

func TestSendsNothingOfItsOwn(t *testing.T) {
	server, client := inMemory(t)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", "::not a URL")
	id, err := getMetadata(t.Context(), awssdk.NewIMDSClient(client), "instance-id", func(o *ec2imds.Options) {
		o.HTTPClient = smithyhttp.ClientDoFunc(func(r *http.Request) (*http.Response, error) {
			t.Errorf("the SDK sent %s %s", r.Method, r.URL)
			return nil, errors.New("unexpected")
		})
	})
	require.NoError(t, err)
	assert.Equal(t, server.Machine().ID, id)
	assert.Len(t, server.Requests(), 2, "want the client's token request and one read")
}

func TestRidesOutFaults(t *testing.T) {
	for name, fault := range map[string]imdstest.Fault{
		"slower than the SDK allows": {Effect: imdstest.Delay(6 * time.Second), Method: http.MethodGet},
		"hung token request":         {Effect: imdstest.Hang(), Count: 1},
		"revoked token":              {Effect: imdstest.RevokeToken(), Method: http.MethodGet, Count: 1},
		"burst of 503":               {Effect: imdstest.Status(503), For: 5 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, client := inMemory(t)
				server.Inject(fault)
				id, err := getMetadata(t.Context(), awssdk.NewIMDSClient(client), "instance-id")
				require.NoError(t, err)
				assert.Equal(t, server.Machine().ID, id)
			})
		})
	}
}

func TestErrors(t *testing.T) {
	get := func(effect imdstest.Effect) imdstest.Fault {
		return imdstest.Fault{Effect: effect, Method: http.MethodGet}
	}
	for name, tt := range map[string]struct {
		fault  imdstest.Fault
		want   error
		status int // 0 for a RequestSendError
	}{
		"absent":       {want: imds.ErrNotFound, status: 404},
		"unauthorized": {fault: get(imdstest.Status(401)), want: imds.ErrDenied, status: 401},
		"forbidden":    {fault: get(imdstest.Status(403)), want: imds.ErrDenied, status: 403},
		"throttled":    {fault: get(imdstest.Throttle(0)), want: imds.ErrThrottled, status: 429},
		"failing":      {fault: get(imdstest.Status(500)), want: imds.ErrUnavailable, status: 500},
		"404 on the token": {
			fault:  imdstest.Fault{Effect: imdstest.Status(404)},
			want:   imds.ErrDenied,
			status: 403,
		},
		"refused": {
			fault:  imdstest.Fault{Effect: imdstest.Refuse()},
			want:   imds.ErrUnavailable,
			status: 0,
		},
		"hop limit": {
			fault:  imdstest.Fault{Effect: imdstest.HopLimit()},
			want:   provider.ErrHopLimit,
			status: 0,
		},
		"endless": {fault: get(imdstest.Endless()), want: imds.ErrMalformed},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, client := inMemory(t)
				server.Inject(tt.fault)
				start := time.Now()
				_, err := getMetadata(t.Context(), awssdk.NewIMDSClient(client), "spot/instance-action")
				status := 0
				if e := (*smithyhttp.ResponseError)(nil); errors.As(err, &e) {
					status = e.HTTPStatusCode()
				}
				unsent := errors.As(err, new(*smithyhttp.RequestSendError))
				assert.ErrorIs(t, err, tt.want)
				assert.Equal(t, tt.status, status)
				assert.Equal(t, tt.status == 0, unsent, "whether %v is a RequestSendError", err)
				assert.LessOrEqual(t, time.Since(start), 10*time.Second, "the SDK retried on top of the client")
			})
		})
	}
}

func TestKeepsTheCallersDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, client := inMemory(t)
		server.Inject(imdstest.Fault{Effect: imdstest.Hang()})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		start := time.Now()
		_, err := getMetadata(ctx, awssdk.NewIMDSClient(client), "instance-id")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, err, imds.ErrTimeout)
		assert.ErrorAs(t, err, new(*smithy.CanceledError))
		assert.Equal(t, time.Minute, time.Since(start))
	})
}
