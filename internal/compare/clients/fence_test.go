package clients

import (
	"context"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/compute/metadata"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func listen(t *testing.T, cloud imds.Cloud) (*imdstest.Server, string) {
	t.Helper()
	fake := NewFake(cloud)
	t.Cleanup(func() { fake.Close() })
	url, err := fake.Listen("")
	if err != nil {
		t.Fatal(err)
	}
	return fake, url
}

// Each official client follows redirects, so one to a second fake tries the fence.
func TestFenceHolds(t *testing.T) {
	for cloud, read := range map[imds.Cloud]func(context.Context, *Fence) error{
		imds.AWS: func(ctx context.Context, f *Fence) error {
			_, err := AWSRead(ctx, f.AWS(), "instance-id")
			return err
		},
		imds.GCP: func(ctx context.Context, f *Fence) error {
			f.Google()
			_, err := metadata.GetWithContext(ctx, "instance/id")
			return err
		},
		imds.Azure: func(ctx context.Context, f *Fence) error {
			credential, err := f.Azure(nil)
			if err == nil {
				ctx = policy.WithRetryOptions(ctx, policy.RetryOptions{MaxRetries: -1})
				_, err = credential.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{AzureScope}})
			}
			return err
		},
	} {
		t.Run(string(cloud), func(t *testing.T) {
			inside, url := listen(t, cloud)
			outside, elsewhere := listen(t, cloud)
			inside.Inject(imdstest.Fault{Effect: imdstest.Redirect(elsewhere + "/"), Method: "GET"})
			fence, err := NewFence(url)
			if err != nil {
				t.Fatal(err)
			}
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			if err := read(ctx, fence); err == nil || !strings.Contains(err.Error(), "outside the fence") {
				t.Errorf("error %v, want the fence's", err)
			}
			if n := len(outside.Requests()); n != 0 {
				t.Errorf("%d requests got out", n)
			}
		})
	}
}

func TestNewFenceWantsLoopback(t *testing.T) {
	for _, url := range []string{"", "http://127.0.0.1", "http://192.0.2.1:80", "http://imds.test:80"} {
		if _, err := NewFence(url); err == nil {
			t.Errorf("NewFence(%q) succeeded", url)
		}
	}
}

func TestResolverKnowsOneName(t *testing.T) {
	if got, err := net.DefaultResolver.LookupHost(t.Context(), madeUpHost); !slices.Equal(got, []string{"127.0.0.1"}) {
		t.Errorf("%s is %v, error %v", madeUpHost, got, err)
	}
	if got, err := net.DefaultResolver.LookupHost(t.Context(), "other.test"); err == nil {
		t.Errorf("other.test is %v", got)
	}
}
