package differential

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/compute/metadata"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"

	"github.com/cloudmeta/cloudmeta/gcp"
	"github.com/cloudmeta/cloudmeta/gcp/gcpoauth2"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/compare/clients"
)

func TestGCPValues(t *testing.T) {
	fake, fence, client := serve(t, imds.GCP)
	fence.Google()
	ctx := t.Context()

	instance := must(client.Instance(ctx))
	same(t, "ID", must(metadata.InstanceIDWithContext(ctx)), instance.ID)
	same(t, "name", must(metadata.InstanceNameWithContext(ctx)), instance.Name)
	same(t, "hostname", must(metadata.HostnameWithContext(ctx)), instance.Hostname)
	same(t, "project", must(metadata.ProjectIDWithContext(ctx)), instance.Account)
	same(t, "zone", must(metadata.ZoneWithContext(ctx)), instance.Zone)
	same(t, "type", path.Base(must(metadata.GetWithContext(ctx, "instance/machine-type"))), instance.Type)

	network := must(client.Network(ctx))
	same(t, "private addresses", []string{must(metadata.InternalIPWithContext(ctx))}, addresses(network, false))
	same(t, "public addresses", []string{must(metadata.ExternalIPWithContext(ctx))}, addresses(network, true))

	attribute := func(key string) string { return must(metadata.InstanceAttributeValueWithContext(ctx, key)) }
	tags := must(client.Tags(ctx)).Values
	for key := range fake.Machine().Tags {
		same(t, "attribute "+key, attribute(key), tags[key])
	}
	same(t, "user data", attribute("user-data"), string(must(client.UserData(ctx))))

	fake.Update(func(m *imdstest.Machine) { m.UserData = nil })
	if _, err := metadata.InstanceAttributeValueWithContext(ctx, "user-data"); !errors.As(err, new(metadata.NotDefinedError)) {
		t.Errorf("no user data: Google's error is %v, want NotDefinedError", err)
	}
	if _, err := client.UserData(ctx); !errors.Is(err, imds.ErrNotFound) {
		t.Errorf("no user data: our error is %v, want ErrNotFound", err)
	}
}

func TestGCPTokens(t *testing.T) {
	fake, fence, client := serve(t, imds.GCP)
	fence.Google()
	scopes := []string{"https://www.googleapis.com/auth/devstorage.read_only", "https://www.googleapis.com/auth/pubsub"}
	fake.Update(func(m *imdstest.Machine) { m.GCP.Scopes = scopes })
	// We ask a VM to enforce scopes. Google's client does not, so it needs this.
	fake.Update(func(m *imdstest.Machine) { m.Tags["enable-access-token-enforce-scopes"] = "true" })
	for _, opts := range []imds.CredentialsOptions{
		{},
		{ServiceAccount: fake.Machine().Identities[0].Name},
		{Scopes: scopes},
	} {
		official := must(google.ComputeTokenSource(opts.ServiceAccount, opts.Scopes...).Token())
		ours := must(client.Credentials(t.Context(), &opts))
		same(t, "token", official.AccessToken, ours.AccessToken.Reveal())
		near(t, "expiry", official.Expiry, ours.Expires)
		same(t, "the adapter's token", official.AccessToken, must(gcpoauth2.NewTokenSource(client, &opts).Token()).AccessToken)
	}
	same(t, "go/auth's token", must(clients.GoogleAuth().Token(t.Context())).Value, must(client.Credentials(t.Context(), nil)).AccessToken.Reveal())
}

func TestGCPSubscribe(t *testing.T) {
	for key, tt := range map[string]struct {
		code  string
		state func([]imds.Event) string // in the key's own terms
	}{
		gcp.FeedPreempted: {"preempted", func(pending []imds.Event) string {
			return map[int]string{0: "FALSE", 1: "TRUE"}[len(pending)]
		}},
		gcp.FeedMaintenanceEvent: {"TERMINATE_ON_HOST_MAINTENANCE", func(pending []imds.Event) string {
			if len(pending) == 0 {
				return "NONE"
			}
			return pending[0].Code
		}},
	} {
		t.Run(key, func(t *testing.T) {
			fake, fence, client := serve(t, imds.GCP)
			fence.Google()
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			official, ours := make(chan string, 8), make(chan string, 8)
			go func() {
				defer close(official)
				_ = metadata.SubscribeWithContext(ctx, "instance/"+key, func(_ context.Context, value string, _ bool) error {
					official <- value
					return nil
				}) // an early end shows as an empty value
			}()
			go func() {
				defer close(ours)
				for update, err := range client.Watch(ctx, &imds.WatchOptions{Feeds: []string{key}}) {
					if err == nil {
						ours <- tt.state(update.Pending)
					}
				}
			}()

			idle := <-official
			same(t, "the first state", idle, <-ours)
			id := must(fake.Publish(imdstest.Event{Code: tt.code}))
			announced := <-official
			same(t, "the announced state", announced, <-ours)
			if announced == idle {
				t.Errorf("the state stayed %q", idle)
			}
			fake.Withdraw(id)
			same(t, "the last states", []string{idle, <-official}, []string{<-ours, idle})

			cancel()
			for value := range official { // it must end before the next test moves the fence
				t.Errorf("Subscribe went on to give %q", value)
			}
		})
	}
}

// bearerEcho answers with the request's own Authorization header.
type bearerEcho struct{}

func (bearerEcho) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	w.Header().Set("Authorization", r.Header.Get("Authorization"))
	return w.Result(), nil
}

func TestGCPAdapterUnderOAuth2(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake, client := inMemory(t, imds.GCP)
		ctx := context.WithValue(t.Context(), oauth2.HTTPClient, &http.Client{Transport: bearerEcho{}})
		api := oauth2.NewClient(ctx, gcpoauth2.NewTokenSource(client, nil))
		tokenThroughOutage(t, fake, client, nil, func() (string, error) {
			resp, err := api.Get("https://api.test/")
			if err != nil {
				return "", err
			}
			defer resp.Body.Close()
			return resp.Header.Get("Authorization"), nil
		})
	})
}
