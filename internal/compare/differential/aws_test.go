package differential

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	ec2imds "github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/cloudmeta/cloudmeta/aws/awssdk"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/compare/clients"
)

// The SDK's own client and our stand-in for it must both agree with us.
func TestAWSValues(t *testing.T) {
	for name, build := range map[string]func(*clients.Fence, *imds.Client) *ec2imds.Client{
		"official": func(f *clients.Fence, _ *imds.Client) *ec2imds.Client { return f.AWS() },
		"drop-in":  func(_ *clients.Fence, c *imds.Client) *ec2imds.Client { return awssdk.NewIMDSClient(c) },
	} {
		t.Run(name, func(t *testing.T) {
			fake, fence, client := serve(t, imds.AWS)
			fake.Update(func(m *imdstest.Machine) {
				addSecondAddress(m)
				m.UserData = []byte("\x1f\x8b\x00\xff binary \n")
			})
			ctx, sdk := t.Context(), build(fence, client)
			read := func(path string) string { return must(clients.AWSRead(ctx, sdk, path)) }

			doc, instance := must(sdk.GetInstanceIdentityDocument(ctx, nil)), must(client.Instance(ctx))
			same(t, "ID", doc.InstanceID, instance.ID)
			same(t, "type", doc.InstanceType, instance.Type)
			same(t, "image", doc.ImageID, instance.Image)
			same(t, "account", doc.AccountID, instance.Account)
			same(t, "zone", doc.AvailabilityZone, instance.Zone)
			same(t, "region", must(sdk.GetRegion(ctx, nil)).Region, instance.Region)
			same(t, "hostname", read("hostname"), instance.Hostname)
			same(t, "IAM info", must(sdk.GetIAMInfo(ctx, nil)).Code, "Success")

			network := must(client.Network(ctx))
			same(t, "primary address", doc.PrivateIP, addresses(network, false)[0])
			same(t, "MAC", read("mac"), network.Addresses[0].MAC)
			same(t, "private addresses", strings.Fields(read("network/interfaces/macs/"+read("mac")+"/local-ipv4s")), addresses(network, false))
			same(t, "public addresses", []string{read("public-ipv4")}, addresses(network, true))

			tags := make(map[string]string)
			for key := range strings.SplitSeq(read("tags/instance"), "\n") {
				tags[key] = read("tags/instance/" + key)
			}
			same(t, "tags", tags, must(client.Tags(ctx)).Values)
			same(t, "user data", must(io.ReadAll(must(sdk.GetUserData(ctx, nil)).Content)), must(client.UserData(ctx)))
			sameKeys(t, must(clients.AWSCredentials(sdk).Retrieve(ctx)), must(client.Credentials(ctx, nil)))

			fake.Update(func(m *imdstest.Machine) { m.UserData = nil })
			_, err := sdk.GetUserData(ctx, nil)
			if response, ok := errors.AsType[*smithyhttp.ResponseError](err); !ok || response.HTTPStatusCode() != http.StatusNotFound {
				t.Errorf("no user data: the SDK's error is %v, want a 404", err)
			}
			if _, err := client.UserData(ctx); !errors.Is(err, imds.ErrNotFound) {
				t.Errorf("no user data: our error is %v, want ErrNotFound", err)
			}
		})
	}
}

func sameKeys(t *testing.T, official aws.Credentials, ours imds.Credentials) {
	t.Helper()
	same(t, "access key ID", official.AccessKeyID, ours.AccessKeyID)
	same(t, "secret key", official.SecretAccessKey, ours.SecretAccessKey.Reveal())
	same(t, "session token", official.SessionToken, ours.SessionToken.Reveal())
}

func TestAWSExpiry(t *testing.T) {
	fake, fence, client := serve(t, imds.AWS)
	fake.Update(func(m *imdstest.Machine) { m.CredentialLifetime = 30 * time.Minute }) // the SDK cuts it to an hour
	same(t, "expiry", must(clients.AWSCredentials(fence.AWS()).Retrieve(t.Context())).Expires, must(client.Credentials(t.Context(), nil)).Expires)
}

func TestAWSDropInUnderConfig(t *testing.T) {
	_, fence, client := serve(t, imds.AWS)
	ctx, dropIn := t.Context(), awssdk.NewIMDSClient(client)
	cfg := must(config.LoadDefaultConfig(ctx,
		config.WithSharedConfigFiles([]string{}), config.WithSharedCredentialsFiles([]string{}),
		config.WithEC2IMDSEndpoint(fence.URL()), config.WithHTTPClient(fence.AWSHTTP()),
		config.WithEC2IMDSRegion(func(o *config.UseEC2IMDSRegion) { o.Client = dropIn }),
		config.WithEC2RoleCredentialOptions(func(o *ec2rolecreds.Options) { o.Client = dropIn })))
	same(t, "region", cfg.Region, must(client.Instance(ctx)).Region)
	sameKeys(t, must(cfg.Credentials.Retrieve(ctx)), must(client.Credentials(ctx, nil)))
	if n := fence.Dials(); n != 0 {
		t.Errorf("the SDK opened %d connections of its own", n)
	}
}

func TestAWSCredentialsThroughOutage(t *testing.T) {
	for name, effect := range map[string]imdstest.Effect{
		"503": imdstest.Status(http.StatusServiceUnavailable), "refused": imdstest.Refuse(), "silent": imdstest.Hang(),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fake, client := inMemory(t, imds.AWS)
				ctx, cache := t.Context(), aws.NewCredentialsCache(awssdk.NewCredentialsProvider(client))
				first, issued := must(cache.Retrieve(ctx)), must(client.Credentials(ctx, nil))
				sameKeys(t, first, issued)

				fake.Inject(imdstest.Fault{Effect: effect})
				var waited time.Duration
				for time.Since(issued.Expires) < time.Hour { // AWS honours expired keys in an outage
					time.Sleep(7 * time.Minute)
					asked := time.Now()
					keys, err := cache.Retrieve(ctx)
					if err != nil || keys.AccessKeyID != first.AccessKeyID || keys.Expired() {
						t.Fatalf("%v from expiry: key %q, expired %t, error %v", time.Since(issued.Expires), keys.AccessKeyID, keys.Expired(), err)
					}
					if asked.Before(issued.Expires) {
						waited += time.Since(asked)
					}
				}
				if waited > time.Second {
					t.Errorf("waited %v in all while the keys were valid", waited)
				}

				fake.Heal()
				time.Sleep(time.Minute)
				renewed := must(cache.Retrieve(ctx))
				if renewed.AccessKeyID == first.AccessKeyID {
					t.Error("the keys were not renewed after the outage")
				}
				sameKeys(t, renewed, must(client.Credentials(ctx, nil)))
			})
		})
	}
}
