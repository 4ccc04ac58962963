package main

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"cloud.google.com/go/compute/metadata"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/oauth2/google"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/internal/compare/clients"
)

// The clients, as the tables name them.
const (
	ours        = "cloudmeta"
	plain       = "plain"
	awsSDK      = "AWS SDK"
	googleSDK   = "Google"
	googleAuth  = "Google's auth cache"
	azureSDK    = "azidentity"
	azureBearer = "azidentity in a pipeline"
)

var (
	usualPeers = map[imds.Cloud][]string{imds.AWS: {awsSDK}, imds.GCP: {googleSDK}, imds.Azure: {azureSDK}}
	// Google and Azure each document a second cache of tokens, which does better.
	cachingPeers = map[imds.Cloud][]string{imds.AWS: {awsSDK}, imds.GCP: {googleSDK, googleAuth}, imds.Azure: {azureSDK, azureBearer}}
)

// A driver puts a client's calls in the terms of the scenarios. What the client
// cannot do is nil.
type driver struct {
	// read gives a call that no cache answers before it has succeeded for this n.
	read func(n int) op
	// identity and credential use whatever cache the client documents.
	identity, credential op
	// dueSoon is for a client that renews only an expired credential, or one it has
	// held for an hour. It is credential with that hour cut to seconds.
	dueSoon op
	// typed are the reads that know what their answer should look like.
	typed []op
	// watch reads all the feeds that the client can, and watchPreemption only that one.
	watch, watchPreemption watchFunc
	tags                   func(context.Context) (map[string]string, error)
	// dials counts attempts to connect, provided that none succeeds.
	dials func() int
}

// A watchFunc reports whether the machine is being preempted, first and on changes.
type watchFunc func(report func(preempted bool)) error

var drivers = map[string]func(*clients.Fence, imds.Cloud) driver{
	ours:      driveOurs,
	plain:     drivePlain,
	awsSDK:    driveAWS,
	googleSDK: driveGoogle,
	googleAuth: func(f *clients.Fence, _ imds.Cloud) driver {
		f.Google()
		return driver{credential: asOp(clients.GoogleAuth().Token)}
	},
	azureSDK: driveAzure,
	azureBearer: func(f *clients.Fence, _ imds.Cloud) driver {
		return driver{credential: clients.AzureBearer(must(f.Azure(nil)))}
	},
}

// asOp is for calls whose value does not matter.
func asOp[T any](call func(context.Context) (T, error)) op {
	return func(ctx context.Context) (string, error) {
		_, err := call(ctx)
		return "", err
	}
}

func scope(n int) string { return fmt.Sprintf("https://resource%d.test/.default", n) }

var readPaths = map[imds.Cloud]string{
	imds.AWS:       "/latest/meta-data/instance-id",
	imds.GCP:       "/computeMetadata/v1/instance/id",
	imds.OpenStack: "/openstack/latest/meta_data.json",
}

func driveOurs(f *clients.Fence, cloud imds.Cloud) driver {
	var attempts atomic.Int64
	c := must(f.Cloudmeta(cloud, imds.Options{Trace: &imds.Trace{Attempt: func(context.Context, imds.Attempt) { attempts.Add(1) }}}))
	d := driver{
		identity:   asOp(c.Instance),
		credential: asOp(func(ctx context.Context) (imds.Credentials, error) { return c.Credentials(ctx, nil) }),
		dials:      func() int { return int(attempts.Load()) },
	}
	d.read = func(n int) op {
		return func(ctx context.Context) (string, error) {
			if cloud == imds.Azure {
				credentials, err := c.Credentials(ctx, &imds.CredentialsOptions{Scopes: []string{scope(n)}})
				return credentials.AccessToken.Reveal(), err
			}
			body, err := c.Get(ctx, readPaths[cloud])
			return string(body), err
		}
	}
	d.typed = []op{d.identity, asOp(c.Network), asOp(c.Tags), asOp(c.SSHKeys)}
	if cloud != imds.OpenStack {
		var attest imds.AttestOptions
		if cloud == imds.GCP {
			attest.Audience = "https://verifier.test"
		}
		d.typed = append(d.typed, d.credential,
			asOp(func(ctx context.Context) ([]imds.Event, error) { return c.Events(ctx, nil) }),
			asOp(func(ctx context.Context) (imds.Attestation, error) { return c.Attest(ctx, &attest) }))
	}
	watch := func(feeds ...string) watchFunc {
		return func(report func(bool)) error {
			for update, err := range c.Watch(context.Background(), &imds.WatchOptions{Feeds: feeds}) {
				if err != nil {
					return err
				}
				report(slices.ContainsFunc(update.Pending, func(e imds.Event) bool { return e.Kind == imds.KindPreempt }))
			}
			return nil
		}
	}
	d.watch, d.watchPreemption = watch(), watch(preemptionFeeds[cloud])
	d.tags = func(ctx context.Context) (map[string]string, error) {
		tags, err := c.Tags(ctx)
		return tags.Values, err
	}
	return d
}

var preemptionFeeds = map[imds.Cloud]string{imds.AWS: "spot", imds.GCP: "preempted", imds.Azure: "scheduled-events"}

func drivePlain(f *clients.Fence, cloud imds.Cloud) driver {
	c := f.Plain(cloud)
	watch := func(report func(bool)) error { return c.Watch(context.Background(), report) }
	return driver{watch: watch, watchPreemption: watch, tags: c.AWSTags}
}

func driveAWS(f *clients.Fence, _ imds.Cloud) driver {
	c := f.AWS()
	read := func(ctx context.Context) (string, error) { return clients.AWSRead(ctx, c, "instance-id") }
	d := driver{
		read: func(int) op { return read },
		identity: func(ctx context.Context) (string, error) {
			_, err := c.GetInstanceIdentityDocument(ctx, nil)
			return "", err
		},
		credential: asOp(clients.AWSCredentials(c).Retrieve),
		dueSoon:    asOp(clients.AWSCredentials(c, func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = time.Hour - 5*time.Second }).Retrieve),
		dials:      f.Dials,
	}
	d.typed = []op{read, d.identity, d.credential} // read is how the SDK gets most values
	return d
}

func driveGoogle(f *clients.Fence, _ imds.Cloud) driver {
	f.Google()
	tokens := google.ComputeTokenSource("")
	d := driver{
		read: func(int) op {
			return func(ctx context.Context) (string, error) { return metadata.GetWithContext(ctx, "instance/id") }
		},
		identity: metadata.InstanceIDWithContext,
		credential: func(context.Context) (string, error) {
			_, err := tokens.Token()
			return "", err
		},
		watch: func(report func(bool)) error {
			return metadata.SubscribeWithContext(context.Background(), "instance/preempted", func(_ context.Context, value string, _ bool) error {
				report(value == "TRUE")
				return nil
			})
		},
		dials: f.Dials,
	}
	d.typed = []op{d.identity, metadata.ZoneWithContext, metadata.InternalIPWithContext, asOp(metadata.InstanceTagsWithContext), d.credential}
	return d
}

func driveAzure(f *clients.Fence, _ imds.Cloud) driver {
	c := must(f.Azure(nil))
	token := func(scope string) op {
		return func(ctx context.Context) (string, error) {
			t, err := c.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{scope}})
			return t.Token, err
		}
	}
	return driver{
		read:       func(n int) op { return token(scope(n)) },
		credential: token(clients.AzureScope),
		typed:      []op{token(clients.AzureScope)},
		dials:      f.Dials,
	}
}
