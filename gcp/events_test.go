package gcp_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/cloudmeta/cloudmeta/gcp"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

func TestEachFeedsAnswers(t *testing.T) {
	const upcoming, shutdown = "upcoming-maintenance", "shutdown-details"
	for _, tc := range []struct {
		key, body, want string
		err             error
	}{
		{"instance/preempted", "TRUE", "preempted preempt 00:00:00 false", nil},
		{"instance/preempted", "MAYBE", "", imds.ErrMalformed},
		{"maintenance-event", "REBOOT_FOR_FUN", "reboot-for-fun other 00:00:00 false", nil},
		{"maintenance-event", "Service Unavailable", "", imds.ErrMalformed},
		{upcoming, "NONE", "", nil},
		{upcoming, `{"type":"NONE"}`, "", nil},
		{upcoming, `{"maintenanceType":"SCHEDULED","maintenanceStatus":"PENDING","canReschedule":"true","windowStartTime":"2030-03-04T10:00:00Z"}`,
			"upcoming-maintenance advisory 10:00:00 false", nil},
		{upcoming, `{"type":"UNSCHEDULED","maintenance_status":"ONGOING","can_reschedule":false,"window_start_time":"2030-03-04T11:00:00+00:00"}`,
			"upcoming-maintenance advisory 11:00:00 true", nil},
		{upcoming, `{"error":"oops"}`, "", imds.ErrMalformed},
		{shutdown, `{"stopState":"UNSPECIFIED"}`, "", nil},
		{shutdown, `{"stopState":"PENDING_STOP","targetState":"DELETED","maxDuration":"600","requestTimestamp":"2030-03-04T10:00:00Z"}`,
			"shutdown-deleted terminate 10:10:00 false", nil},
		{shutdown, `{"stopState":"PENDING_STOP","targetState":"STOPPED","maxDuration":60,"requestTimestamp":"2030-03-04T10:00:00Z"}`,
			"shutdown-stopped stop 10:01:00 false", nil},
		{shutdown, `{"stopState":"STOPPING","targetState":"STOPPED"}`, "shutdown-stopped stop 00:00:00 true", nil},
		{shutdown, `{"message":"oops"}`, "", imds.ErrMalformed},
		{"maintenance-event", "ERROR", "", imds.ErrMalformed},
		{shutdown, `{"error":"oops"}`, "", imds.ErrMalformed},
	} {
		run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
			tb.Serve(server, tc.key, tc.body)
			events, err := client.Events(t.Context(), nil)
			got := ""
			for _, e := range events {
				got += fmt.Sprint(e.ID, " ", e.Kind, " ", e.NotBefore.Format(time.TimeOnly), " ", e.Started)
			}
			tb.Equal(t, got, tc.want)
			tb.Equal(t, err, tc.err)
		})
	}
}

func TestTheIdle503IsNoFailureButAnotherIs(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		opts := &imds.EventsOptions{Feeds: []string{gcp.FeedUpcomingMaintenance}}
		tb.Equal(t, tb.Must(client.Events(t.Context(), opts))(t), nil)
		tb.Equal(t, len(server.Requests()), 1)
		tb.Equal(t, server.Requests()[0].Status, 503)
		server.Inject(imdstest.Fault{Effect: imdstest.Status(503)})
		tb.Is(t, tb.Err(client.Events(t.Context(), opts)), imds.ErrUnavailable)
	})
}

func TestAnEstimateIsMadeOnceAndOnlyIfTheStartWasSeen(t *testing.T) {
	for code, notice := range map[string]time.Duration{"MIGRATE_ON_HOST_MAINTENANCE": time.Minute, "TERMINATE_ON_HOST_MAINTENANCE": time.Hour} {
		run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
			watch := tb.Watch(t, client, nil)
			time.Sleep(90 * time.Second)
			want := time.Now().Add(notice)
			// The emulator refuses a migration's warning unless the key has been read.
			e, _ := watch.AwaitAdded(t, 30*time.Second, func() { tb.Must(server.Publish(imdstest.Event{Code: code}))(t) })
			tb.Equal(t, []any{e.NotBefore, e.Estimated, e.Kind.Disruptive()}, []any{want, true, notice == time.Hour})
			tb.Equal(t, watch.History(), []string{"+" + code})

			late := tb.Must(tb.Client(t, gcp.Provider(nil), server).Events(t.Context(), nil))(t)[0]
			tb.Equal(t, []any{late.ID, late.NotBefore, late.Due(0)}, []any{e.ID, time.Time{}, true})
		})
	}
}

// openshift/cluster-api-provider-gcp#112
func TestAPreemptionArrivesAtOnceAndNoOtherFeedClearsIt(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		id := tb.Must(server.Publish(imdstest.Event{Code: "TERMINATE_ON_HOST_MAINTENANCE"}))(t)
		watch := tb.Watch(t, client, nil)
		time.Sleep(2001 * time.Millisecond)
		watch.AwaitAdded(t, time.Millisecond, func() { tb.Must(server.Preempt(0))(t) })
		server.Withdraw(id)
		time.Sleep(time.Minute)
		tb.Equal(t, watch.History(), []string{"+TERMINATE_ON_HOST_MAINTENANCE", "+preempted", "-TERMINATE_ON_HOST_MAINTENANCE"})
		tb.Equal(t, tb.Must(client.Events(t.Context(), nil))(t)[0].Kind, imds.KindPreempt)
	})
}

// googleapis/google-cloud-go#11035
func TestTheServerEndsEachLongPoll(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		server.Update(func(m *imdstest.Machine) { m.GCP.MaxLongPolls, m.GCP.GracefulShutdown = 5, true })
		watch := tb.Watch(t, client, nil)
		time.Sleep(20 * time.Minute)
		tb.Equal(t, len(watch.Updates()), 1)
		for _, r := range server.Requests() {
			if r.Status == 0 && time.Since(r.Time) > time.Minute || r.Query.Has("wait_for_change") && !r.Query.Has("timeout_sec") {
				t.Fatalf("%+v was left open", r)
			}
		}
	})
}

// googleapis/google-cloud-go#20487
func TestADeadPollIsNoticed(t *testing.T) {
	for _, after := range []time.Duration{0, 30 * time.Second} {
		run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
			server.Inject(imdstest.Fault{Effect: imdstest.Hang(), After: after})
			watch := tb.Watch(t, client, &imds.WatchOptions{Feeds: []string{gcp.FeedPreempted}})
			time.Sleep(after + 20*time.Second)
			tb.Is(t, watch.Last(t).Err, imds.ErrTimeout)
			watch.AwaitAdded(t, 2*time.Second, func() {
				server.Heal()
				tb.Must(server.Preempt(0))(t)
			})
		})
	}
}

func TestAServerThatDoesNotWaitIsNotHammered(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		server.Update(func(m *imdstest.Machine) { m.GCP.NoLongPoll = true })
		watch := tb.Watch(t, client, nil)
		time.Sleep(time.Minute)
		if n := len(server.Requests()); n > 180 {
			t.Errorf("%d requests in a minute", n)
		}
		watch.AwaitAdded(t, 2*time.Second, func() { tb.Must(server.Preempt(0))(t) })
	})
}

func TestALater404DoesNotEndTheWatch(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		watch := tb.Watch(t, client, nil)
		server.Inject(imdstest.Fault{Effect: imdstest.Status(404), For: time.Minute})
		time.Sleep(50 * time.Second)
		tb.Is(t, watch.Last(t).Err)
		time.Sleep(20 * time.Second)
		tb.Equal(t, []error{watch.Last(t).Err, watch.Final()}, []error{nil, nil})
	})
}
