package aws_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

func summary(events []imds.Event) []string {
	var list []string
	for _, e := range events {
		at := "unknown"
		if !e.NotBefore.IsZero() {
			at = e.NotBefore.Format(time.DateTime)
		}
		list = append(list, fmt.Sprint(e.ID, " ", e.Kind, " ", at))
	}
	return list
}

func TestEachFeedsAnswers(t *testing.T) {
	const spot, rebalance, scaling, scheduled = "spot/instance-action", "rebalance", "lifecycle-state", "maintenance/scheduled"
	maintenance := func(code string) string { return `[{"EventId":"e","State":"active","Code":"` + code + `"}]` }
	for _, tc := range []struct {
		path, body string
		want       []string
		err        error
	}{
		{spot, `{"action":"hibernate","time":"2026-03-04T05:08:00Z"}`, []string{"spot-hibernate preempt 2026-03-04 05:08:00"}, nil},
		{spot, `{"action":"stop","time":17}`, []string{"spot-stop preempt unknown"}, nil},
		{spot, `{"error":"oops"}`, nil, imds.ErrMalformed},
		{rebalance, `{"noticeTime":"2026-03-04T04:50:00Z"}`, []string{"rebalance advisory unknown"}, nil},
		{rebalance, `{}`, nil, imds.ErrMalformed},
		{scaling, "InService\n", nil, nil},
		{scaling, "Terminated", []string{"autoscaling-terminated terminate unknown"}, nil},
		{scaling, "Warmed:Terminated", []string{"autoscaling-warmed-terminated terminate unknown"}, nil},
		{scaling, "Warmed:Stopped", []string{"autoscaling-warmed-stopped stop unknown"}, nil},
		{scaling, "Warmed:Hibernated", []string{"autoscaling-warmed-hibernated stop unknown"}, nil},
		{scaling, "Warmed:Running", []string{"autoscaling-warmed-running advisory unknown"}, nil},
		{scaling, "Standby", []string{"autoscaling-standby advisory unknown"}, nil},
		{scaling, "Detached", []string{"autoscaling-detached advisory unknown"}, nil},
		{scaling, "Retained", []string{"autoscaling-retained other unknown"}, nil},
		{scaling, "Bad Gateway", nil, imds.ErrMalformed},
		{scaling, "Forbidden", nil, imds.ErrMalformed},
		{scaling, "OK", nil, imds.ErrMalformed},
		{scheduled, `[]`, nil, nil},
		{scheduled, `null`, nil, imds.ErrMalformed},
		{scheduled, maintenance("instance-retirement"), []string{"e terminate unknown"}, nil},
		{scheduled, maintenance("instance-stop"), []string{"e stop unknown"}, nil},
		{scheduled, maintenance("instance-reboot"), []string{"e reboot unknown"}, nil},
		{scheduled, maintenance("system-maintenance"), []string{"e other unknown"}, nil},
		{scheduled, `[{"EventId":"a","State":"completed"},{"EventId":"b","State":"canceled"}]`, nil, nil},
		{scheduled, `[7,{"Code":"system-reboot"}]`, []string{"maintenance-system-reboot reboot unknown"}, imds.ErrMalformed},
		// aws/aws-node-termination-handler#147
		{scheduled, `[{"EventId":"a","NotBefore":"8 May 2020 16:00:00 GMT"},{"EventId":"b","NotBefore":"soon"},{"EventId":"c","NotBefore":"18 May 2020 16:00:00 GMT"}]`,
			[]string{"a other 2020-05-08 16:00:00", "b other unknown", "c other 2020-05-18 16:00:00"}, nil},
	} {
		t.Run(tc.body, func(t *testing.T) {
			run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
				tb.Serve(server, tc.path, tc.body)
				events, err := client.Events(t.Context(), nil)
				tb.Equal(t, summary(events), tc.want)
				tb.Equal(t, err, tc.err)
			})
		})
	}
}

// aws/aws-node-termination-handler#903, and #75
func TestTimesAndIDsAreLeftForTheCallerToJudge(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		start := time.Now()
		window := start.Add(14 * 24 * time.Hour)
		tb.Must(server.Publish(imdstest.Event{ID: "instance-event-0a", Code: "system-reboot", NotBefore: window, NotAfter: window.Add(time.Hour)}))(t)
		tb.Must(client.Events(t.Context(), nil))(t)
		time.Sleep(time.Hour)
		e := tb.Must(client.Events(t.Context(), nil))(t)[0]
		tb.Equal(t, []time.Time{e.FirstSeen, e.NotBefore, e.NotAfter}, []time.Time{start, window, window.Add(time.Hour)})
		assert.False(t, e.Due(time.Hour))

		time.Sleep(15 * 24 * time.Hour)
		restarted := tb.Must(tb.Client(t, aws.Provider(nil), server).Events(t.Context(), nil))(t)[0]
		tb.Equal(t, []string{e.ID, restarted.ID, restarted.Feed}, []string{"instance-event-0a", "instance-event-0a", aws.FeedMaintenance})
	})
}

func TestA404OnEverythingIsNotQuiet(t *testing.T) {
	hidden := imdstest.Fault{Effect: imdstest.Status(404), Method: http.MethodGet, For: 20 * time.Second}
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		server.Inject(hidden)
		assert.NotErrorIs(t, tb.Is(t, tb.Err(client.Events(t.Context(), nil)), imds.ErrDenied), imds.ErrNotFound)
		id := tb.Must(server.Preempt(time.Hour))(t)
		watch := tb.Watch(t, client, nil)
		time.Sleep(time.Minute)
		server.Inject(hidden)
		time.Sleep(10 * time.Second)
		tb.Is(t, watch.Last(t).Err, imds.ErrDenied)
		time.Sleep(time.Minute)
		tb.Equal(t, watch.History(), []string{"+terminate"})
		server.Withdraw(id)
		time.Sleep(2 * time.Second)
		tb.Equal(t, watch.History(), []string{"+terminate", "-terminate"})
	})
}

func TestASlowProxyThatHidesEverythingIsNotQuiet(t *testing.T) {
	run(t, func(t *testing.T, _ *imds.Client, server *imdstest.Server) {
		server.Inject(imdstest.Fault{Effect: imdstest.Status(404), Method: http.MethodGet})
		slow := tb.Transport(func(r *http.Request) (*http.Response, error) {
			time.Sleep(600 * ms)
			return server.RoundTrip(r)
		})
		tb.Is(t, tb.Err(tb.Client(t, aws.Provider(nil), slow).Events(t.Context(), nil)), imds.ErrDenied)
	})
}

func TestOtherTroubleNeitherBlindsAFeedNorKeepsAnEvent(t *testing.T) {
	for _, fault := range []imdstest.Fault{
		{Effect: imdstest.Hang(), Path: "document"},
		{Effect: imdstest.Status(500), Path: "document"},
		{Effect: imdstest.Status(403), Path: "document"},
		{Effect: imdstest.Delay(600 * ms)},
	} {
		run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
			server.Inject(fault)
			watch := tb.Watch(t, client, nil)
			time.Sleep(5 * time.Minute)
			var id string
			watch.AwaitAdded(t, 1600*ms, func() { id = tb.Must(server.Preempt(time.Minute))(t) })
			server.Withdraw(id)
			tb.Equal(t, tb.Must(client.Events(t.Context(), nil))(t), nil)
			tb.Equal(t, watch.History(), []string{"+terminate", "-terminate"})
			for _, u := range watch.Updates() {
				assert.NoError(t, u.Err)
			}
		})
	}
}

func TestLeavingTheLoopLeavesNothingRunning(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		server.Inject(imdstest.Fault{Effect: imdstest.Status(500), Path: "document"})
		tb.Must(server.Preempt(time.Minute))(t)
		for _, err := range client.Watch(t.Context(), nil) {
			assert.NoError(t, err)
			break
		}
		server.ClearRequests()
		time.Sleep(time.Minute)
		assert.Empty(t, server.Requests())
	})
}

func TestAnUnreadableEntryRemovesNothing(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		tb.Must(server.Publish(imdstest.Event{Code: "system-reboot"}))(t)
		watch := tb.Watch(t, client, nil)
		tb.Serve(server, "maintenance/scheduled", `[{},{"EventId":"new","Code":"instance-stop"}]`)
		time.Sleep(time.Minute)
		tb.Equal(t, watch.History(), []string{"+system-reboot", "+instance-stop"})
		tb.Is(t, watch.Last(t).Err, imds.ErrMalformed)
	})
}

func TestARebalanceIssuedAgainIsAChange(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		watch := tb.Watch(t, client, nil)
		for range 2 {
			issued := time.Now()
			tb.Must(server.Publish(imdstest.Event{Code: "rebalance", NotBefore: issued}))(t)
			time.Sleep(time.Minute)
			tb.Equal(t, watch.Last(t).Pending[0].IssuedAt, issued)
		}
		tb.Equal(t, watch.History(), []string{"+rebalance", "~rebalance"})
	})
}
