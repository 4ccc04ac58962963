package cloudmeta_test

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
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

// newServer returns the emulator of a built-in cloud.
func newServer(p imds.Provider) *imdstest.Server {
	if i := slices.IndexFunc(allClouds, func(c cloud) bool { return c.name == p.Cloud }); i >= 0 {
		return allClouds[i].server()
	}
	return imdstest.NewTable(p.About.Sample)
}

// assertNoGaps runs every read on every cloud, once for each path that it asks for.
// Spoil returns the transport for that run.
func assertNoGaps(t *testing.T, spoil func(server *imdstest.Server, path string) http.RoundTripper) {
	options := []cmp.Option{cmpopts.IgnoreTypes(imds.Freshness{}), cmpopts.EquateComparable(netip.Addr{})}
	for i, p := range cloudmeta.Providers() {
		for name, read := range readsWithOptionalKeys {
			tb.Run(t, string(p.Cloud)+"/"+name, func(t *testing.T) {
				healthy := newServer(p)
				want, err := read(t.Context(), tb.Client(t, cloudmeta.Providers()[i], healthy))
				if errors.Is(err, errors.ErrUnsupported) {
					return
				}
				require.NoError(t, err)
				for _, r := range healthy.Requests() {
					client := tb.Client(t, cloudmeta.Providers()[i], spoil(newServer(p), r.Path))
					if got, err := read(t.Context(), client); err == nil {
						assert.Empty(t, cmp.Diff(want, got, options...), r.Path)
					}
				}
			})
		}
	}
}

func TestOneStray404LeavesNoGapInAResult(t *testing.T) {
	assertNoGaps(t, func(server *imdstest.Server, path string) http.RoundTripper {
		return faulty(server, imdstest.Fault{Effect: imdstest.Status(http.StatusNotFound), Path: path, Count: 1})
	})
}

func TestOneBlankAnswerLeavesNoGapInAResult(t *testing.T) {
	assertNoGaps(t, func(server *imdstest.Server, path string) http.RoundTripper {
		return faulty(server, imdstest.Fault{Effect: imdstest.Empty(), Path: path, Count: 1})
	})
}

func TestAProxyThatStartsHidingInMidReadLeavesNoGapInAResult(t *testing.T) {
	assertNoGaps(t, func(server *imdstest.Server, path string) http.RoundTripper {
		return tb.Transport(func(r *http.Request) (*http.Response, error) {
			if r.URL.Path == path {
				server.Inject(imdstest.Fault{Effect: imdstest.Proxy(http.StatusNotFound)})
			}
			return server.RoundTrip(r)
		})
	})
}

func TestTheCheckForGapsSpoilsNoGoodRead(t *testing.T) {
	const firstKey, optionalKey = "/latest/meta-data/network/interfaces/macs/", "/latest/meta-data/public-hostname"
	proxys404, services404 := imdstest.Proxy(http.StatusNotFound), imdstest.Status(http.StatusNotFound)
	for name, tt := range map[string]struct {
		absent, check imdstest.Effect
		wantChecked   bool
	}{
		"the service's own 404 needs no check": {absent: services404},
		"the first key is still there":         {absent: proxys404, wantChecked: true},
		"the check hangs":                      {absent: proxys404, check: imdstest.Hang(), wantChecked: true},
		"the check gets a 503":                 {absent: proxys404, check: imdstest.Status(503), wantChecked: true},
	} {
		tb.Run(t, name, func(t *testing.T) {
			server := faulty(imdstest.NewAWS(), imdstest.Fault{Effect: tt.absent, Path: optionalKey})
			server.Inject(imdstest.Fault{Effect: proxys404, Path: "/dynamic/"}) // A proxy may always hide Vouch's path.
			var asked atomic.Int32
			client := tb.Client(t, onAWS.provider(), tb.Transport(func(r *http.Request) (*http.Response, error) {
				if r.URL.Path == firstKey && asked.Add(1) == 2 {
					server.Inject(imdstest.Fault{Effect: tt.check})
				}
				return server.RoundTrip(r)
			}))
			tb.Takes(t, 0, 500*ms, func() { assert.NotEmpty(t, tb.Must(client.Network(t.Context()))(t).Addresses) })
			tb.Equal(t, asked.Load() > 1, tt.wantChecked)
		})
	}
}
