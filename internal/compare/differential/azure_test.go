package differential

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/cloudmeta/cloudmeta/azure/azuresdk"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/compare/clients"
)

var scopesUsed atomic.Int64

// newScope keeps azidentity from answering with another fake's token.
func newScope() []string {
	return []string{fmt.Sprintf("https://resource%d.test/.default", scopesUsed.Add(1))}
}

func TestAzureTokens(t *testing.T) {
	user := imdstest.Identity{
		ClientID:   "11111111-1111-4111-8111-111111111111",
		ObjectID:   "22222222-2222-4222-8222-222222222222",
		ResourceID: "/subscriptions/s/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/worker",
	}
	for name, tt := range map[string]struct {
		id   azidentity.ManagedIDKind
		opts imds.CredentialsOptions
	}{
		"system":      {},
		"client ID":   {azidentity.ClientID(user.ClientID), imds.CredentialsOptions{ClientID: user.ClientID}},
		"object ID":   {azidentity.ObjectID(user.ObjectID), imds.CredentialsOptions{ObjectID: user.ObjectID}},
		"resource ID": {azidentity.ResourceID(user.ResourceID), imds.CredentialsOptions{ResourceID: user.ResourceID}},
	} {
		t.Run(name, func(t *testing.T) {
			fake, fence, client := serve(t, imds.Azure)
			fake.Update(func(m *imdstest.Machine) { m.Identities = append(m.Identities, user) })
			ctx, request := t.Context(), policy.TokenRequestOptions{Scopes: newScope()}
			official := must(must(fence.Azure(tt.id)).GetToken(ctx, request))
			adapted := must(azuresdk.NewTokenCredential(client, &tt.opts).GetToken(ctx, request))
			tt.opts.Scopes = request.Scopes
			ours := must(client.Credentials(ctx, &tt.opts))

			same(t, "token", official.Token, ours.AccessToken.Reveal())
			near(t, "expiry", official.ExpiresOn, ours.Expires)
			same(t, "the adapter's token", official.Token, adapted.Token)
			near(t, "the adapter's expiry", official.ExpiresOn, adapted.ExpiresOn)
			if (ours.Identity == user.ClientID) != (tt.id != nil) {
				t.Errorf("the token is for %q", ours.Identity)
			}
		})
	}
}

func TestAzureNoIdentity(t *testing.T) {
	fake, fence, client := serve(t, imds.Azure)
	fake.Update(func(m *imdstest.Machine) { m.Identities = nil })
	ctx, request := t.Context(), policy.TokenRequestOptions{Scopes: newScope()}
	if _, err := must(fence.Azure(nil)).GetToken(ctx, request); err == nil || len(fake.Requests()) != 1 {
		t.Errorf("azidentity: error %v after %d requests, want a final refusal", err, len(fake.Requests()))
	}
	if _, err := azuresdk.NewTokenCredential(client, nil).GetToken(ctx, request); !errors.Is(err, imds.ErrNoIdentity) {
		t.Errorf("our error is %v, want ErrNoIdentity", err)
	}
}

func TestAzureAdapterUnderBearerPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake, client := inMemory(t, imds.Azure)
		bearer := clients.AzureBearer(azuresdk.NewTokenCredential(client, nil))
		tokenThroughOutage(t, fake, client, &imds.CredentialsOptions{Scopes: []string{clients.AzureScope}}, func() (string, error) {
			token, err := bearer(t.Context())
			return "Bearer " + token, err
		})
	})
}
