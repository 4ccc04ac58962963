package otelimds_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/imds/otelimds"
)

const (
	spot      = "cloud.provider=aws,cloudmeta.feed.name=spot"
	rebalance = "cloud.provider=aws,cloudmeta.feed.name=rebalance"
)

func TestFeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		registration := must(otelimds.Observe(r.client, r.opts))
		r.wantSeries("cloudmeta.feed.age", nil)

		must(r.server.Preempt(2 * time.Minute))
		r.server.Inject(imdstest.Fault{Path: "rebalance", Effect: imdstest.Hang()})
		r.watch(t.Context(), aws.FeedSpot, aws.FeedRebalance)
		time.Sleep(20500 * time.Millisecond)
		r.wantSeries("cloudmeta.feed.age", map[string]float64{spot: 0.5, rebalance: 20.5})
		r.wantSeries("cloudmeta.feed.event.count", map[string]float64{spot: 1})

		r.server.Inject(imdstest.Fault{Effect: imdstest.Status(500)})
		time.Sleep(30 * time.Second)
		r.wantSeries("cloudmeta.feed.age", map[string]float64{spot: 30.5, rebalance: 50.5})
		r.wantSeries("cloudmeta.feed.event.count", map[string]float64{spot: 1})

		r.server.Heal()
		time.Sleep(10 * time.Second)
		if age := r.series("cloudmeta.feed.age"); age[spot] > 1 || age[rebalance] > 5 {
			t.Errorf("after recovery: %v", age)
		}
		r.wantSeries("cloudmeta.feed.event.count", map[string]float64{spot: 1, rebalance: 0})

		if err := registration.Unregister(); err != nil {
			t.Fatal(err)
		}
		r.wantSeries("cloudmeta.feed.age", nil)
	})
}

func TestBreakers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		must(otelimds.Observe(r.client, r.opts))
		r.server.Inject(imdstest.Fault{Path: "iam/", Effect: imdstest.Status(500)})
		for range 2 {
			_, _ = r.client.Credentials(t.Context(), nil)
		}
		r.wantSeries("cloudmeta.breaker.status", map[string]float64{
			"cloud.provider=aws,cloudmeta.breaker.name=credentials,cloudmeta.breaker.state=open":   1,
			"cloud.provider=aws,cloudmeta.breaker.name=credentials,cloudmeta.breaker.state=closed": 0,
			"cloud.provider=aws,cloudmeta.breaker.name=metadata,cloudmeta.breaker.state=open":      0,
			"cloud.provider=aws,cloudmeta.breaker.name=metadata,cloudmeta.breaker.state=closed":    1,
		})
	})
}
