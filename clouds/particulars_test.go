package clouds_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

const (
	meta            = "/latest/meta-data/"
	macs            = meta + "network/interfaces/macs/"
	alibabaDocument = "/latest/dynamic/instance-identity/document"
	hetznerDocument = "/hetzner/v1/metadata"
)

func TestOtherNetworks(t *testing.T) {
	for _, tt := range []struct {
		name          string
		cloud         cloud
		bodies        map[string]string
		want          []string
		lastInterface int
	}{
		{
			name: "the primary interface is listed last", cloud: onAlibaba,
			bodies: map[string]string{
				macs: "00:16:3e:00:00:02/\n00:16:3e:00:00:01/", meta + "public-ipv4": "203.0.113.1", meta + "eipv4": "",
				macs + "00:16:3e:00:00:02/primary-ip-address": "192.168.1.1", macs + "00:16:3e:00:00:02/ipv6s": `["2001:db8::2"]`,
			},
			want: []string{"192.168.0.9*", "192.168.0.8", "203.0.113.1^", "192.168.1.1*", "2001:db8::2*"}, lastInterface: 1,
		},
		{
			name: "the listing is in upper case", cloud: onTencent,
			bodies: map[string]string{macs: "52:54:00:AB:00:02/\n52:54:00:AB:00:01/", macs + "52:54:00:AB:00:02/primary-local-ipv4": "10.105.0.1"},
			want:   []string{"10.104.0.9*", "10.104.0.8", "203.0.113.7^", "203.0.113.8^", "10.105.0.1*"}, lastInterface: 1,
		},
		{
			name: "a reserved address that is not active", cloud: onDigitalOcean,
			bodies: map[string]string{"/metadata/v1.json": `{"droplet_id":1,"region":"ams3","reserved_ip":{"ipv4":{"ip_address":"198.51.100.9"}},
				"interfaces":{"public":[{"ipv4":{"ip_address":"203.0.113.7"}}]}}`},
			want: []string{"203.0.113.7*"},
		},
		{
			name: "IPv6 only", cloud: onOracle,
			bodies: map[string]string{"/opc/v2/vnics/": `[{"subnetCidrBlock":"<null>","ipv6Addresses":["2001:db8::7"]}]`},
			want:   []string{"2001:db8::7*"},
		},
		{
			name: "no private network", cloud: onHetzner,
			bodies: map[string]string{hetznerDocument + "/private-networks": "[]\n"},
			want:   []string{"203.0.113.7*", "2001:db8::1*"},
		},
		{
			name: "no public interface", cloud: onHetzner,
			bodies: map[string]string{hetznerDocument: "instance-id: 1\npublic-ipv4: ''\n", hetznerDocument + "/network-config": "version: 1\nconfig: []\n"},
			want:   []string{"10.0.0.2*", "10.0.0.3"},
		},
	} {
		tb.Run(t, tt.cloud.name()+"/"+tt.name, func(t *testing.T) {
			client, _ := tt.cloud.start(t, tt.bodies)
			network := tb.Must(client.Network(t.Context()))(t)
			tb.Equal(t, tb.Addresses(network), tt.want)
			assert.Equal(t, tt.lastInterface, network.Addresses[len(network.Addresses)-1].Interface)
		})
	}
}

func TestHavingNoKeysIsNoError(t *testing.T) {
	each(t, spotClouds, func(t *testing.T, _ cloud, client *imds.Client, server *imdstest.Server) {
		server.Inject(imdstest.Fault{Path: "public-keys", Effect: imdstest.Status(http.StatusNotFound)})
		assert.Empty(t, tb.Must(client.SSHKeys(t.Context()))(t))
	})
}

func TestAlibabaRenewsItsTokenBeforeItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := onAlibaba.server()
		var mu sync.Mutex
		var expires time.Time
		client := tb.Client(t, onAlibaba.provider(), tb.Transport(func(r *http.Request) (*http.Response, error) {
			mu.Lock()
			defer mu.Unlock()
			if r.Method == http.MethodPut {
				ttl, _ := strconv.Atoi(r.Header.Get("X-aliyun-ecs-metadata-token-ttl-seconds"))
				assert.True(t, 1 <= ttl && ttl <= 21600, "a lifetime of %d s", ttl)
				expires = time.Now().Add(time.Duration(ttl) * time.Second)
			}
			assert.True(t, time.Now().Before(expires), "a request with an expired token")
			return server.RoundTrip(r)
		}))
		for range 3 * 24 * 6 {
			tb.Must(client.UserData(t.Context()))(t)
			time.Sleep(10 * time.Minute)
		}
		assert.LessOrEqual(t, len(tb.Requests(server, "/api/token")), 25)
	})
}

func TestAlibabaWithoutAToken(t *testing.T) {
	for _, tt := range []struct {
		name     string
		onPut    imdstest.Effect
		required bool
		variable string
		want     error
	}{
		{name: "refused", onPut: imdstest.Status(http.StatusForbidden)},
		{name: "ignored", onPut: imdstest.Hang()},
		{name: "the owner requires one", onPut: imdstest.Status(http.StatusForbidden), required: true, want: imds.ErrDenied},
		{name: "the user requires one", onPut: imdstest.Status(http.StatusForbidden), variable: "ALIBABA_CLOUD_IMDSV1_DISABLED", want: imds.ErrDenied},
		{name: "disabled", variable: "ALIBABA_CLOUD_ECS_METADATA_DISABLED", want: imds.ErrDisabled},
	} {
		tb.Run(t, tt.name, func(t *testing.T) {
			if tt.variable != "" {
				t.Setenv(tt.variable, "true")
			}
			p := onAlibaba.provider()
			if !tt.required {
				p.About.Sample.Header = nil
			}
			server := imdstest.NewTable(p.About.Sample)
			server.Inject(imdstest.Fault{Method: http.MethodPut, Effect: tt.onPut})
			assert.ErrorIs(t, tb.Err(tb.Client(t, p, server).Instance(t.Context())), tt.want)
			assert.Equal(t, tt.variable != "", len(tb.Requests(server, alibabaDocument)) == 0)
		})
	}
}

func TestANoticeAndKeysNeedNoOtherPath(t *testing.T) {
	for _, c := range spotClouds {
		tb.Run(t, c.name(), func(t *testing.T) {
			p := c.provider()
			p.About.Sample.Header = nil
			server := imdstest.NewTable(p.About.Sample)
			server.Inject(imdstest.Fault{Path: "/spot/"})
			server.Inject(imdstest.Fault{Path: "/security-credentials/"})
			server.Inject(imdstest.Fault{Effect: imdstest.Proxy(http.StatusNotFound)})
			client := tb.Client(t, p, server)
			assert.Equal(t, "node-role", tb.Must(client.Credentials(t.Context(), nil))(t).Identity)
			tb.Is(t, tb.Err(client.Events(t.Context(), nil)), imds.ErrDenied) // Nothing proves that there is no event.

			tb.Must(server.Preempt(2 * time.Minute))(t)
			assert.Len(t, tb.Must(client.Events(t.Context(), nil))(t), 1)
		})
	}
}

func TestAlibabaKeepsAskingForATokenWhileEverythingIsHidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := onAlibaba.server()
		server.Inject(imdstest.Fault{Effect: imdstest.Proxy(http.StatusNotFound), For: time.Minute})
		client := tb.Client(t, onAlibaba.provider(), tb.Transport(func(r *http.Request) (*http.Response, error) {
			resp, err := server.RoundTrip(r)
			if err == nil && resp.StatusCode == http.StatusUnauthorized {
				resp.StatusCode = http.StatusForbidden // Unlike a 401, this would not end a fallback.
			}
			return resp, err
		}))
		tb.Is(t, tb.Err(client.Events(t.Context(), nil)), imds.ErrDenied)
		time.Sleep(time.Minute)
		tb.Must(server.Preempt(2 * time.Minute))(t)
		assert.Len(t, tb.Must(client.Events(t.Context(), nil))(t), 1)
	})
}

func TestAlibabaTags(t *testing.T) {
	const dir = meta + "tags/instance/"
	for _, tt := range []struct {
		name, listing string
		want          map[string]string
		wantErr       error
	}{
		{name: "hidden", listing: absent, wantErr: imds.ErrNotFound},
		{name: "none", listing: "", want: map[string]string{}},
		{name: "keys that cannot be read", listing: "a/b\n..\ngone\nenv", want: map[string]string{"env": "prod"}},
		{name: "too many", listing: strings.Repeat("env\n", imds.MaxTags+1), wantErr: imds.ErrMalformed},
	} {
		tb.Run(t, tt.name, func(t *testing.T) {
			client, _ := onAlibaba.start(t, map[string]string{dir: tt.listing})
			tags, err := client.Tags(t.Context())
			assert.ErrorIs(t, err, tt.wantErr)
			assert.Equal(t, tt.want, tags.Values)
		})
	}
}

func TestAlibabaGivesTheTextThatWasSigned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const document = `{"region-id":"r", "instance-id":"i-1"}`
		client, _ := onAlibaba.start(t, map[string]string{alibabaDocument: document})
		assert.Equal(t, document, string(tb.Must(client.Attest(t.Context(), nil))(t).Document))
		signed := tb.Must(client.Attest(t.Context(), &imds.AttestOptions{Audience: "vault"}))(t)
		assert.Equal(t, `{"region-id":"r", "instance-id":"i-1","audience":"vault"}`, string(signed.Document))
		for _, opts := range []imds.AttestOptions{{Audience: `a"b`}, {Nonce: "1"}, {Format: "jwt"}, {ServiceAccount: "a"}} {
			tb.Is(t, tb.Err(client.Attest(t.Context(), &opts)), imds.ErrInvalid)
		}
	})
}

func TestTencentKnowsASpotMachine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := onTencent.start(t, map[string]string{meta + "payment/charge-type": "SPOTPAID"})
		assert.True(t, tb.Must(client.Instance(t.Context()))(t).Spot)
	})
}

func TestOracleRetriesABrief404(t *testing.T) {
	each(t, []cloud{onOracle}, func(t *testing.T, _ cloud, client *imds.Client, server *imdstest.Server) {
		server.Inject(imdstest.Fault{Effect: imdstest.Status(http.StatusNotFound), Count: 2})
		tb.Must(client.Instance(t.Context()))(t)
	})
}

func TestHetznerHasNoUserDataWhenItAnswers204(t *testing.T) {
	each(t, []cloud{onHetzner}, func(t *testing.T, _ cloud, client *imds.Client, server *imdstest.Server) {
		server.Inject(imdstest.Fault{Effect: imdstest.Respond(http.StatusNoContent, "")})
		tb.Is(t, tb.Err(client.UserData(t.Context())), imds.ErrNotFound)
	})
}

func TestHetznerLimitsYAML(t *testing.T) {
	bomb := "a0: &a0 [x, x]\n"
	for i := range 60 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for _, tt := range []struct{ name, extra, wantErr string }{
		{name: "a harmless alias", extra: "a: &a [x]\nb: *a\n"},
		{name: "an alias bomb", extra: bomb, wantErr: "10000 YAML nodes"},
		{name: "an alias within itself", extra: "a: &a [*a]\n", wantErr: "10000 YAML nodes"},
		{name: "many nodes", extra: "a: [" + strings.Repeat("x,", 10_000) + "]\n", wantErr: "10000 YAML nodes"},
		{name: "many bytes", extra: "a: " + strings.Repeat("x", 256<<10), wantErr: "262144 bytes"},
		{name: "deep nesting", extra: "a: " + strings.Repeat("[", 20_000), wantErr: "invalid YAML"},
	} {
		tb.Run(t, tt.name, func(t *testing.T) {
			client, _ := onHetzner.start(t, map[string]string{hetznerDocument: "instance-id: 1\n" + tt.extra})
			_, err := client.Instance(tb.Deadline(t, 50*time.Millisecond))
			if tt.wantErr == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, tb.Is(t, err, imds.ErrMalformed), tt.wantErr)
			}
		})
	}
}
