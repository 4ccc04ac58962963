package cloudmeta_test

import (
	"context"
	"errors"
	"net/netip"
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
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

func TestConformance(t *testing.T) {
	for _, c := range allClouds {
		t.Run(string(c.name), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				err := imdstest.TestProvider(func() (imds.Provider, *imdstest.Server) {
					server := c.server()
					_, _ = server.Preempt(time.Hour) // OpenStack has no events
					return c.provider(), server
				})
				if err != nil {
					t.Error(err)
				}
			})
		})
	}
}

func TestConformanceCatchesAProviderThatHidesFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := imdstest.TestProvider(func() (imds.Provider, *imdstest.Server) {
			p, server := onAzure.provider(), onAzure.server()
			_, _ = server.Preempt(time.Hour)
			poll := p.Feeds[0].Poll
			p.Feeds[0].Poll = func(ctx context.Context, conn *imds.Conn) ([]imds.Event, error) {
				events, _ := poll(ctx, conn)
				return events, nil
			}
			return imds.Provider{Cloud: "careless", Source: imds.Source{Instance: p.Instance}, Feeds: p.Feeds}, server
		})
		if err == nil {
			t.Fatal("a provider that reads a failure as no events passed")
		}
		assert.Contains(t, err.Error(), "Events, 403 from request 1 on: got [] and no error")
	})
}

func TestOneStray404LeavesNoGapInAResult(t *testing.T) {
	reads := map[string]func(context.Context, *imds.Client) (any, error){
		"instance": func(ctx context.Context, c *imds.Client) (any, error) { return c.Instance(ctx) },
		"network":  func(ctx context.Context, c *imds.Client) (any, error) { return c.Network(ctx) },
		"tags":     func(ctx context.Context, c *imds.Client) (any, error) { return c.Tags(ctx) },
		"keys":     func(ctx context.Context, c *imds.Client) (any, error) { return c.SSHKeys(ctx) },
	}
	options := []cmp.Option{cmpopts.IgnoreTypes(imds.Freshness{}), cmpopts.EquateComparable(netip.Addr{})}
	for i, p := range cloudmeta.Providers() {
		newServer := func() *imdstest.Server { return imdstest.NewTable(p.About.Sample) }
		if i := slices.IndexFunc(allClouds, func(c cloud) bool { return c.name == p.Cloud }); i >= 0 {
			newServer = allClouds[i].server
		}
		for name, read := range reads {
			tb.Run(t, string(p.Cloud)+"/"+name, func(t *testing.T) {
				healthy := newServer()
				want, err := read(t.Context(), tb.Client(t, cloudmeta.Providers()[i], healthy))
				if errors.Is(err, errors.ErrUnsupported) {
					return
				}
				require.NoError(t, err)
				for _, r := range healthy.Requests() {
					server := faulty(newServer(), imdstest.Fault{Effect: imdstest.Status(404), Path: r.Path, Count: 1})
					if got, err := read(t.Context(), tb.Client(t, cloudmeta.Providers()[i], server)); err == nil {
						assert.Empty(t, cmp.Diff(want, got, options...), r.Path)
					}
				}
			})
		}
	}
}
