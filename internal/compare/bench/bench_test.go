package bench

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/compute/metadata"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"golang.org/x/oauth2/google"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/internal/compare/clients"
)

var ctx = context.Background()

// A subject prepares one client's operation against a fake.
type subject struct {
	cloud   imds.Cloud
	client  string // "official", "cloudmeta" or "floor"
	prepare func(*testing.B, *clients.Fence, imds.Cloud) func() error
}

var cachedCredential = []subject{
	{imds.AWS, "official", func(_ *testing.B, f *clients.Fence, _ imds.Cloud) func() error {
		cache := clients.AWSCredentials(f.AWS())
		return func() error { _, err := cache.Retrieve(ctx); return err }
	}},
	{imds.AWS, "cloudmeta", ourCredential},
	{imds.GCP, "official", func(_ *testing.B, f *clients.Fence, _ imds.Cloud) func() error {
		f.Google()
		source := google.ComputeTokenSource("")
		return func() error { _, err := source.Token(); return err }
	}},
	{imds.GCP, "cloudmeta", ourCredential},
	{imds.Azure, "official", func(_ *testing.B, f *clients.Fence, _ imds.Cloud) func() error {
		credential, opts := must(f.Azure(nil)), policy.TokenRequestOptions{Scopes: []string{clients.AzureScope}}
		return func() error { _, err := credential.GetToken(ctx, opts); return err }
	}},
	{imds.Azure, "cloudmeta", ourCredential},
	{imds.AWS, "floor", func(*testing.B, *clients.Fence, imds.Cloud) func() error {
		expires := time.Now().Add(time.Hour).Round(0)
		return func() error {
			if time.Now().After(expires) {
				return context.DeadlineExceeded
			}
			return nil
		}
	}},
}

// Of the official clients only Google's caches any identity: the ID, for good.
var cachedInstance = []subject{
	{imds.AWS, "cloudmeta", ourInstance},
	{imds.GCP, "official", func(_ *testing.B, f *clients.Fence, _ imds.Cloud) func() error {
		f.Google()
		return func() error { _, err := metadata.InstanceIDWithContext(ctx); return err }
	}},
	{imds.GCP, "cloudmeta", ourInstance},
}

var uncachedRead = []subject{
	{imds.AWS, "official", func(_ *testing.B, f *clients.Fence, _ imds.Cloud) func() error {
		client := f.AWS()
		return func() error { _, err := clients.AWSRead(ctx, client, "instance-id"); return err }
	}},
	{imds.AWS, "cloudmeta", ourRead},
	{imds.AWS, "floor", bareRead},
	{imds.GCP, "official", func(_ *testing.B, f *clients.Fence, _ imds.Cloud) func() error {
		f.Google()
		return func() error { _, err := metadata.GetWithContext(ctx, "instance/id"); return err }
	}},
	{imds.GCP, "cloudmeta", ourRead},
	{imds.GCP, "floor", bareRead},
}

func BenchmarkCachedCredential(b *testing.B)         { each(b, cachedCredential, serial) }
func BenchmarkCachedCredentialParallel(b *testing.B) { each(b, cachedCredential, parallel) }
func BenchmarkCachedInstance(b *testing.B)           { each(b, cachedInstance, serial) }
func BenchmarkCachedInstanceParallel(b *testing.B)   { each(b, cachedInstance, parallel) }

// The table's figure is for -cpu 1.
func BenchmarkUncachedRead(b *testing.B) { each(b, uncachedRead, serial) }

// EC2's service closes every connection, and opening the next is most of a read's
// cost. Without that, what is left is the client's.
func BenchmarkUncachedReadKeepAlive(b *testing.B) {
	b.Setenv(keepAliveVariable, "1")
	each(b, slices.DeleteFunc(slices.Clone(uncachedRead), func(s subject) bool { return s.cloud != imds.AWS }), serial)
}

func each(b *testing.B, subjects []subject, loop func(*testing.B, func() error)) {
	for _, s := range subjects {
		b.Run(fmt.Sprintf("cloud=%s/client=%s", s.cloud, s.client), func(b *testing.B) {
			op := s.prepare(b, serve(b, s.cloud), s.cloud)
			if err := op(); err != nil { // fills the cache, or opens the connection
				b.Fatal(err)
			}
			b.ReportAllocs()
			b.ResetTimer()
			loop(b, op)
		})
	}
}

func serial(b *testing.B, op func() error) {
	for b.Loop() {
		if err := op(); err != nil {
			b.Fatal(err)
		}
	}
}

func parallel(b *testing.B, op func() error) {
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if err := op(); err != nil {
				b.Error(err)
				return
			}
		}
	})
}

func ours(b *testing.B, f *clients.Fence, cloud imds.Cloud, opts imds.Options) *imds.Client {
	client := must(f.Cloudmeta(cloud, opts))
	b.Cleanup(func() { client.Close() })
	return client
}

func ourCredential(b *testing.B, f *clients.Fence, cloud imds.Cloud) func() error {
	client := ours(b, f, cloud, imds.Options{})
	var opts *imds.CredentialsOptions
	if cloud == imds.Azure { // azidentity must look its scope up too
		opts = &imds.CredentialsOptions{Scopes: []string{clients.AzureScope}}
	}
	return func() error { _, err := client.Credentials(ctx, opts); return err }
}

func ourInstance(b *testing.B, f *clients.Fence, cloud imds.Cloud) func() error {
	client := ours(b, f, cloud, imds.Options{})
	return func() error { _, err := client.Instance(ctx); return err }
}

var idPath = map[imds.Cloud]string{
	imds.AWS: "/latest/meta-data/instance-id",
	imds.GCP: "/computeMetadata/v1/instance/id",
}

func ourRead(b *testing.B, f *clients.Fence, cloud imds.Cloud) func() error {
	client, path := ours(b, f, cloud, imds.Options{Rate: &imds.Rate{}}), idPath[cloud]
	return func() error { _, err := client.Get(ctx, path); return err }
}

// bareRead sends one prepared request again and again, with no deadline.
func bareRead(b *testing.B, f *clients.Fence, cloud imds.Cloud) func() error {
	transport := &http.Transport{DisableCompression: true}
	b.Cleanup(transport.CloseIdleConnections)
	req := must(http.NewRequest(http.MethodGet, f.URL()+idPath[cloud], nil))
	if cloud == imds.AWS {
		put := must(http.NewRequest(http.MethodPut, f.URL()+"/latest/api/token", nil))
		put.Header.Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "3600")
		req.Header.Set("X-Aws-Ec2-Metadata-Token", string(must(roundTrip(transport, put))))
	} else {
		req.Header.Set("Metadata-Flavor", "Google")
	}
	return func() error { _, err := roundTrip(transport, req); return err }
}

func roundTrip(transport *http.Transport, req *http.Request) ([]byte, error) {
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", req.URL.Path, resp.Status)
	}
	return io.ReadAll(resp.Body)
}
