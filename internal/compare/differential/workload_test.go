package differential

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/stretchr/testify/require"

	"github.com/cloudmeta/cloudmeta/aws/awssdk"
	"github.com/cloudmeta/cloudmeta/azure/azuresdk"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/compare/clients"
	"github.com/cloudmeta/cloudmeta/internal/testbed"
)

// onPlatform puts a platform's fake on a socket and in the environment, and returns
// the fence around it and our client for it.
func onPlatform(t *testing.T, cloud imds.Cloud, fake *imdstest.Server, env map[string]string) (*clients.Fence, *imds.Client) {
	t.Helper()
	t.Cleanup(func() { fake.Close() })
	url := must(fake.Listen(""))
	testbed.Setenv(t, fake.Env(url), env)
	fence := must(clients.NewFence(url))
	client := must(fence.Cloudmeta(cloud, imds.Options{WorkloadCredentials: true}))
	t.Cleanup(func() { client.Close() })
	return fence, client
}

func TestContainerKeys(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(file, []byte(imdstest.NewPodIdentity().Machine().Secret), 0o600))
	for name, tt := range map[string]struct {
		fake *imdstest.Server
		env  map[string]string
	}{
		"ECS":     {fake: imdstest.NewECS()},
		"Fargate": {fake: imdstest.NewFargate()},
		"a token": {fake: imdstest.NewPodIdentity()},
		"a token file": {fake: imdstest.NewPodIdentity(), env: map[string]string{
			"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": file, "AWS_CONTAINER_AUTHORIZATION_TOKEN": "outranked",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			fence, client := onPlatform(t, imds.AWS, tt.fake, tt.env)
			official := must(must(fence.AWSDefaultChain()).Retrieve(t.Context()))
			adapted := must(awssdk.NewCredentialsProvider(client).Retrieve(t.Context()))
			same(t, "keys",
				[]string{official.AccessKeyID, official.SecretAccessKey, official.SessionToken},
				[]string{adapted.AccessKeyID, adapted.SecretAccessKey, adapted.SessionToken})
			require.Contains(t, official.AccessKeyID, "WORKLOAD")
		})
	}
}

// Arc is left out, because azidentity reads its key only from the system's own directory.
func TestAzurePlatformTokens(t *testing.T) {
	user := imdstest.Identity{
		ClientID: "11111111-1111-4111-8111-111111111111", ObjectID: "22222222-2222-4222-8222-222222222222", ResourceID: "/subscriptions/s/worker",
	}
	for name, tt := range map[string]struct {
		fake *imdstest.Server
		id   azidentity.ManagedIDKind
		opts imds.CredentialsOptions
	}{
		"App Service":              {fake: imdstest.NewAppService()},
		"App Service, client ID":   {fake: imdstest.NewAppService(), id: azidentity.ClientID(user.ClientID), opts: imds.CredentialsOptions{ClientID: user.ClientID}},
		"App Service, object ID":   {fake: imdstest.NewAppService(), id: azidentity.ObjectID(user.ObjectID), opts: imds.CredentialsOptions{ObjectID: user.ObjectID}},
		"App Service, resource ID": {fake: imdstest.NewAppService(), id: azidentity.ResourceID(user.ResourceID), opts: imds.CredentialsOptions{ResourceID: user.ResourceID}},
		"Azure ML":                 {fake: imdstest.NewAzureML()},
		"Azure ML, client ID":      {fake: imdstest.NewAzureML(), id: azidentity.ClientID(user.ClientID), opts: imds.CredentialsOptions{ClientID: user.ClientID}},
		"Cloud Shell":              {fake: imdstest.NewCloudShell()},
	} {
		t.Run(name, func(t *testing.T) {
			tt.fake.Update(func(m *imdstest.Machine) { m.Identities = append(m.Identities, user) })
			fence, client := onPlatform(t, imds.Azure, tt.fake, nil)
			request := policy.TokenRequestOptions{Scopes: newScope()}
			official := must(must(fence.Azure(tt.id)).GetToken(t.Context(), request))
			adapted := must(azuresdk.NewTokenCredential(client, &tt.opts).GetToken(t.Context(), request))
			same(t, "token", official.Token, adapted.Token)
			near(t, "expiry", official.ExpiresOn, adapted.ExpiresOn)
		})
	}
}
