package acceptance_test

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/gcp"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

func TestAPreemptionIsKnownAtOnce(t *testing.T) {
	each(t, bigThree, func(t *testing.T, c cloud, client *imds.Client, server *imdstest.Server) {
		watch := tb.Watch(t, client, nil)
		bound := map[imds.Cloud]time.Duration{imds.AWS: 1100 * ms, imds.Azure: 1100 * ms, imds.GCP: 50 * ms}[c.name]
		for range 30 {
			if took := timeToKnow(t, watch, server); took > bound {
				t.Errorf("took %v; want at most %v", took, bound)
			}
		}
	})
}

func TestAPreemptionIsKnownSoonAfterADroppedConnection(t *testing.T) {
	each(t, []cloud{onGCP}, func(t *testing.T, _ cloud, client *imds.Client, server *imdstest.Server) {
		watch := tb.Watch(t, client, nil)
		for range 30 {
			server.DropConnections()
			if took := timeToKnow(t, watch, server); took > 500*ms {
				t.Errorf("took %v", took)
			}
		}
	})
}

func TestOnePollInTenHangs(t *testing.T) {
	each(t, bigThree, func(t *testing.T, _ cloud, client *imds.Client, server *imdstest.Server) {
		server.Inject(imdstest.Fault{Effect: imdstest.Delay(24 * time.Second), Every: 10})
		watch := tb.Watch(t, client, nil)
		var times []time.Duration
		for range 100 {
			times = append(times, timeToKnow(t, watch, server))
		}
		if worst := slices.Max(times); worst > 4*time.Second {
			t.Errorf("took up to %v", worst)
		}
	})
}

// While a long poll hangs, for up to 15 s, only the plain polls bring news.
func TestHangingLongPollsSeldomDelayAPreemption(t *testing.T) {
	var times []time.Duration
	for i := range 50 {
		synctest.Test(t, func(t *testing.T) {
			server := onGCP.server()
			server.Inject(imdstest.Fault{Effect: imdstest.Delay(24 * time.Second), Path: "instance/preempted", Skip: i % 10, Every: 10})
			watch := tb.Watch(t, tb.Client(t, onGCP.provider(), server), nil)
			time.Sleep(time.Duration(i+1) * 3100 * ms)
			times = append(times, timeToKnow(t, watch, server))
		})
	}
	slices.Sort(times)
	assert.Less(t, times[len(times)/2], 10*ms, "most are known at once")
	assert.LessOrEqual(t, slices.Max(times), 2500*ms)
}

func TestAnEventFromAnOutageArrivesSoonAfterIt(t *testing.T) {
	effects := []imdstest.Effect{
		imdstest.Hang(), imdstest.Blackhole(), imdstest.Refuse(), imdstest.Status(500), imdstest.Status(403),
		imdstest.HTML(), imdstest.Throttle(time.Hour),
	}
	for i, effect := range effects {
		limit := 3 * time.Second
		if i == len(effects)-1 {
			limit = 5 * time.Second // A throttled feed backs off.
		}
		each(t, bigThree, func(t *testing.T, _ cloud, client *imds.Client, server *imdstest.Server) {
			watch := tb.Watch(t, client, nil)
			for _, outage := range []time.Duration{1300 * ms, 8700 * ms, 45100 * ms, 200 * time.Second} {
				server.Inject(imdstest.Fault{Effect: effect})
				server.DropConnections()
				server.RevokeTokens()
				time.Sleep(ms)
				id := tb.Must(server.Preempt(time.Minute))(t)
				time.Sleep(outage)
				watch.AwaitAdded(t, limit, server.Heal)
				server.Withdraw(id)
				time.Sleep(10 * time.Second)
			}
		})
	}
}

func TestAHundredWatchersSendTheRequestsOfOne(t *testing.T) {
	each(t, bigThree, func(t *testing.T, c cloud, client *imds.Client, server *imdstest.Server) {
		alone := c.server()
		tb.Watch(t, tb.Client(t, c.provider(), alone), nil)
		for range 100 {
			tb.Watch(t, client, nil)
		}
		time.Sleep(123 * ms) // what is read only once can go either way
		server.ClearRequests()
		alone.ClearRequests()
		time.Sleep(time.Minute)
		assert.InDelta(t, len(alone.Requests()), len(server.Requests()), 3) // Feeds that poll together may each confirm a 404.
	})
}

func TestOneThrottledCheckDoesNotSlowAFeedForLong(t *testing.T) {
	each(t, []cloud{onAWS}, func(t *testing.T, _ cloud, client *imds.Client, server *imdstest.Server) {
		tb.Watch(t, client, nil)
		time.Sleep(30 * time.Second)
		server.Inject(imdstest.Fault{Effect: imdstest.Throttle(0), Path: "instance-identity/document", Count: 1})
		time.Sleep(3 * time.Minute)
		polls := tb.Requests(server, "spot/instance-action")
		for i := range polls[1:] {
			assert.LessOrEqual(t, polls[i+1].Time.Sub(polls[i].Time), 2500*ms)
		}
	})
}

// Both need the VM's name, and only the call may wait as long as the service asks.
func TestAWatchDoesNotWaitOutTheRetryAfterOfACall(t *testing.T) {
	each(t, []cloud{onAzure}, func(t *testing.T, _ cloud, client *imds.Client, server *imdstest.Server) {
		server.Inject(imdstest.Fault{Effect: imdstest.Throttle(30 * time.Second), Count: 1})
		var call sync.WaitGroup
		defer call.Wait()
		call.Go(func() { assert.NoError(t, tb.Err(client.Events(tb.Deadline(t, time.Minute), nil))) })
		time.Sleep(time.Second)
		assert.LessOrEqual(t, timeToKnow(t, tb.Watch(t, client, nil), server), 1100*ms)
	})
}

func TestALongPollsAnswerShowsThatAFeedExists(t *testing.T) {
	each(t, []cloud{onGCP}, func(t *testing.T, _ cloud, client *imds.Client, server *imdstest.Server) {
		server.Inject(imdstest.Fault{Effect: imdstest.Status(http.StatusMethodNotAllowed), For: 100 * ms})
		server.Inject(imdstest.Fault{Effect: imdstest.Status(http.StatusNotFound), Path: "preempted", After: time.Second, For: 20 * time.Second})
		watch := tb.Watch(t, client, &imds.WatchOptions{Feeds: []string{gcp.FeedPreempted}})
		time.Sleep(time.Minute)
		assert.LessOrEqual(t, timeToKnow(t, watch, server), 2100*ms)
	})
}

func TestACallThatTheUsersRateHoldsUpBlindsNoFeed(t *testing.T) {
	tb.Run(t, "aws", func(t *testing.T) {
		server := imdstest.NewAWS()
		server.Update(func(m *imdstest.Machine) { m.UserData = nil })
		client := tb.Client(t, aws.Provider(nil), server, func(o *imds.Options) { o.Rate = &imds.Rate{Requests: 1, Per: time.Second} })
		watch := tb.Watch(t, client, nil)
		for range 10 {
			time.Sleep(3 * time.Second)
			assert.Error(t, tb.Err(client.UserData(tb.Deadline(t, 500*ms))))
		}
		for _, u := range watch.Updates() {
			assert.NoError(t, u.Err)
		}
	})
}

func TestALastReadOfEventsGoesBeforeOtherCalls(t *testing.T) {
	each(t, []cloud{onAzure}, func(t *testing.T, _ cloud, client *imds.Client, server *imdstest.Server) {
		tb.Must(server.Preempt(30 * time.Second))(t)
		var calls sync.WaitGroup
		defer calls.Wait()
		for i := range 12 {
			calls.Go(func() { _, _ = client.GetQuery(t.Context(), "/metadata/instance", url.Values{"n": {strconv.Itoa(i)}}) })
		}
		synctest.Wait()
		assert.Len(t, tb.Must(client.Events(tb.Deadline(t, 2*time.Second), nil))(t), 1)
	})
}

func TestALastReadAndAWatchAgreeOnTheFirstSighting(t *testing.T) {
	each(t, []cloud{onAWS}, func(t *testing.T, _ cloud, client *imds.Client, server *imdstest.Server) {
		watch := tb.Watch(t, client, nil)
		time.Sleep(1500 * ms)
		server.Inject(imdstest.Fault{Effect: imdstest.Delay(100 * ms)})
		tb.Must(server.Preempt(time.Minute))(t)
		read := tb.Must(client.Events(t.Context(), &imds.EventsOptions{Feeds: []string{aws.FeedSpot}}))(t)
		time.Sleep(time.Second)
		assert.Equal(t, read[0].FirstSeen, watch.Last(t).Pending[0].FirstSeen)
	})
}
