package cloudmeta_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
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
