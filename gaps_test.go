package cloudmeta_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/imds/kit"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

// A read takes several requests, and some ask for a key that may be absent or blank. These
// tests spoil each request in turn. The read must then fail, or give its whole result.

var readsWithOptionalKeys = map[string]func(context.Context, *imds.Client) (any, error){
	"instance": func(ctx context.Context, c *imds.Client) (any, error) { return c.Instance(ctx) },
	"network":  func(ctx context.Context, c *imds.Client) (any, error) { return c.Network(ctx) },
	"tags":     func(ctx context.Context, c *imds.Client) (any, error) { return c.Tags(ctx) },
	"keys":     func(ctx context.Context, c *imds.Client) (any, error) { return c.SSHKeys(ctx) },
}

// newFullServer returns a built-in cloud's emulator, with much that could go missing.
func newFullServer(p imds.Provider) *imdstest.Server {
	if i := slices.IndexFunc(allClouds, func(c cloud) bool { return c.name == p.Cloud }); i >= 0 {
		server := allClouds[i].server()
		server.Update(func(m *imdstest.Machine) {
			m.Spot, m.AWS.ZoneID, m.Azure.StandardPublicIP = true, "euw1-az1", true
			m.SSHKeys = append(m.SSHKeys, tb.SSHKey+" second")
			m.Interfaces = append(m.Interfaces, imdstest.Interface{
				MAC: "02:00:00:00:00:02", Private: tb.IPs("10.9.0.2", "2001:db8::2"), Public: tb.IPs("203.0.113.99"),
			})
		})
		return server
	}
	return imdstest.NewTable(p.About.Sample)
}

// assertNoGaps runs every read on every cloud, once for each path that it asks for.
// Spoil returns the transport for that run.
func assertNoGaps(t *testing.T, spoil func(cloud imds.Cloud, server *imdstest.Server, path string) http.RoundTripper) {
	options := []cmp.Option{cmpopts.IgnoreTypes(imds.Freshness{}), cmpopts.EquateComparable(netip.Addr{})}
	for i, p := range cloudmeta.Providers() {
		for name, read := range readsWithOptionalKeys {
			tb.Run(t, string(p.Cloud)+"/"+name, func(t *testing.T) {
				healthy := newFullServer(p)
				want, err := read(t.Context(), tb.Client(t, cloudmeta.Providers()[i], healthy))
				if errors.Is(err, errors.ErrUnsupported) {
					return
				}
				require.NoError(t, err)
				for _, r := range healthy.Requests() {
					client := tb.Client(t, cloudmeta.Providers()[i], spoil(p.Cloud, newFullServer(p), r.Path))
					if got, err := read(t.Context(), client); err == nil {
						assert.Empty(t, cmp.Diff(want, got, options...), r.Path)
					}
				}
			})
		}
	}
}

func TestOneStray404LeavesNoGapInAResult(t *testing.T) {
	assertNoGaps(t, func(_ imds.Cloud, server *imdstest.Server, path string) http.RoundTripper {
		return faulty(server, imdstest.Fault{Effect: imdstest.Status(http.StatusNotFound), Path: path, Count: 1})
	})
}

func TestOneBlankAnswerLeavesNoGapInAResult(t *testing.T) {
	// Ordinary machines give a blank for these, so it is believed at once.
	oftenBlank := regexp.MustCompile(`^/computeMetadata/v1/instance/image$|/tags/instance/.|/local-hostname$`)
	assertNoGaps(t, func(cloud imds.Cloud, server *imdstest.Server, path string) http.RoundTripper {
		if oftenBlank.MatchString(path) || cloud == imds.OpenStack && path == "/latest/meta-data/public-ipv4" {
			return server
		}
		return faulty(server, imdstest.Fault{Effect: imdstest.Empty(), Path: path, Count: 1})
	})
}

func TestAProxyThatStartsHidingInMidReadLeavesNoGapInAResult(t *testing.T) {
	assertNoGaps(t, func(_ imds.Cloud, server *imdstest.Server, path string) http.RoundTripper {
		return tb.Transport(func(r *http.Request) (*http.Response, error) {
			if r.URL.Path == path {
				server.Inject(imdstest.Fault{Effect: imdstest.Proxy(http.StatusNotFound)})
			}
			return server.RoundTrip(r)
		})
	})
}

func TestHiddenTagsAreNoticedBehindTheRateLimit(t *testing.T) {
	const tags = 50
	for served := 3; served < tags; served++ {
		tb.Run(t, fmt.Sprint("after ", served), func(t *testing.T) {
			server := faulty(imdstest.NewAWS(), imdstest.Fault{Effect: imdstest.Proxy(http.StatusNotFound), Skip: served})
			server.Update(func(m *imdstest.Machine) {
				for i := range tags {
					m.Tags[fmt.Sprint("tag", i)] = "value"
				}
			})
			e := tb.Is(t, tb.Err(tb.Client(t, onAWS.provider(), server).Tags(t.Context())), imds.ErrDenied)
			assert.Contains(t, e.Hint, "proxy")
		})
	}
}

func TestAKeyThatIsAlwaysAbsentSpoilsNoRead(t *testing.T) {
	const firstKey, absentKey = "/latest/dynamic/instance-identity/document", "/latest/meta-data/hostname"
	proxys404, services404 := imdstest.Proxy(http.StatusNotFound), imdstest.Status(http.StatusNotFound)
	for name, tt := range map[string]struct {
		absent, firstCheck imdstest.Effect
		wantChecks         int
	}{
		"the service's own 404 needs no check": {absent: services404},
		"the first key is still there":         {absent: proxys404, wantChecks: 1},
		"the check hangs once":                 {absent: proxys404, firstCheck: imdstest.Hang(), wantChecks: 2},
		"the check gets a stray 404":           {absent: proxys404, firstCheck: proxys404, wantChecks: 2},
	} {
		tb.Run(t, name, func(t *testing.T) {
			server := faulty(imdstest.NewAWS(), imdstest.Fault{Effect: tt.absent, Path: absentKey})
			server.Inject(imdstest.Fault{Effect: tt.firstCheck, Path: firstKey, Skip: 1, Count: 1})
			tb.Equal(t, tb.Must(tb.Client(t, onAWS.provider(), server).Instance(t.Context()))(t).ID, server.Machine().ID)
			assert.Len(t, tb.Requests(server, firstKey), 1+tt.wantChecks)
		})
	}
}

func TestAKeyReadThroughSharedIsCheckedToo(t *testing.T) {
	read := func(ctx context.Context, conn *imds.Conn, path string) (string, error) {
		return imds.Fetch(ctx, conn, imds.Request{Path: path}, (*imds.Response).Text)
	}
	instance := func(ctx context.Context, conn *imds.Conn) (in imds.Instance, err error) {
		in.ID, err = imds.Shared(ctx, conn, "id", time.Minute, func(ctx context.Context, conn *imds.Conn) (string, error) { return read(ctx, conn, "/id") })
		if err == nil {
			in.Region, err = kit.Optional(read(ctx, conn, "/region"))
		}
		return in, err
	}
	synctest.Test(t, func(t *testing.T) {
		server := imdstest.NewTable(imds.Sample{Paths: map[string]string{"/id": "vm-1", "/region": "north"}})
		server.Inject(imdstest.Fault{Effect: imdstest.Proxy(http.StatusNotFound), Skip: 1})
		client := tb.Client(t, imds.Provider{Cloud: "mine", Source: imds.Source{Instance: instance}}, server)
		tb.Is(t, tb.Err(client.Instance(t.Context())), imds.ErrDenied)
	})
}
