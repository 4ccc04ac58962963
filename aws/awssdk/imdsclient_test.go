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
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		for _, path := range []string{"", "instance-id", "/placement/region", "iam/security-credentials/"} {
			text, err := getMetadata(ctx, c, path)
			check(err)
			got = append(got, text)
		}
		region, err := c.GetRegion(ctx, nil)
		check(err)
		doc, err := c.GetInstanceIdentityDocument(ctx, nil)
		check(err)
		info, err := c.GetIAMInfo(ctx, nil)
		check(err)
		dynamic, err := c.GetDynamicData(ctx, &ec2imds.GetDynamicDataInput{Path: "instance-identity/signature"})
		check(err)
		userData, err := c.GetUserData(ctx, nil)
		check(err)
		body, err := io.ReadAll(io.MultiReader(dynamic.Content, userData.Content))
		check(err)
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
	if err != nil || id != server.Machine().ID {
		t.Errorf("got %q, %v", id, err)
	}
	if n := len(server.Requests()); n != 2 {
		t.Errorf("%d requests, want the client's token request and one read", n)
	}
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
				if id, err := getMetadata(t.Context(), awssdk.NewIMDSClient(client), "instance-id"); err != nil || id != server.Machine().ID {
					t.Errorf("got %q, %v", id, err)
				}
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
		"absent":           {imdstest.Fault{}, imds.ErrNotFound, 404},
		"unauthorized":     {get(imdstest.Status(401)), imds.ErrDenied, 401},
		"forbidden":        {get(imdstest.Status(403)), imds.ErrDenied, 403},
		"throttled":        {get(imdstest.Throttle(0)), imds.ErrThrottled, 429},
		"failing":          {get(imdstest.Status(500)), imds.ErrUnavailable, 500},
		"404 on the token": {imdstest.Fault{Effect: imdstest.Status(404)}, imds.ErrDenied, 403},
		"refused":          {imdstest.Fault{Effect: imdstest.Refuse()}, imds.ErrUnavailable, 0},
		"hop limit":        {imdstest.Fault{Effect: imdstest.HopLimit()}, provider.ErrHopLimit, 0},
		"endless":          {get(imdstest.Endless()), imds.ErrMalformed, 0},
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
				if !errors.Is(err, tt.want) || status != tt.status || unsent != (status == 0) {
					t.Errorf("got status %d and %v; want %d and %v", status, err, tt.status, tt.want)
				}
				if time.Since(start) > 10*time.Second {
					t.Errorf("took %v: the SDK retried on top of the client", time.Since(start))
				}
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
		if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, imds.ErrTimeout) || !errors.As(err, new(*smithy.CanceledError)) || time.Since(start) != time.Minute {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}
