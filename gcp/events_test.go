package gcp_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/gcp"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

func TestEachFeedsAnswers(t *testing.T) {
	const preempted, maintenance, upcoming, shutdown = "instance/preempted", "maintenance-event", "upcoming-maintenance", "shutdown-details"
	type brief struct {
		ID        string
		Kind      imds.EventKind
		NotBefore time.Time
		IssuedAt  time.Time
		Started   bool
	}
	ten := time.Date(2030, 3, 4, 10, 0, 0, 0, time.UTC)
	for _, tc := range []struct {
		key, body string
		want      []brief
		wantErr   error
	}{
		{key: preempted, body: "TRUE", want: []brief{{ID: "preempted", Kind: imds.KindPreempt}}},
		{key: preempted, body: "MAYBE", wantErr: imds.ErrMalformed},

		{key: maintenance, body: "REBOOT_FOR_FUN", want: []brief{{ID: "reboot-for-fun", Kind: imds.KindOther}}},
		{key: maintenance, body: "Service Unavailable", wantErr: imds.ErrMalformed},
		{key: maintenance, body: "ERROR", wantErr: imds.ErrMalformed},

		{key: upcoming, body: "NONE"},
		{key: upcoming, body: `{"type":"NONE"}`},
		{
			key:  upcoming,
			body: `{"maintenanceType":"SCHEDULED","maintenanceStatus":"PENDING","canReschedule":"true","windowStartTime":"2030-03-04T10:00:00Z"}`,
			want: []brief{{ID: "upcoming-maintenance", Kind: imds.KindAdvisory, NotBefore: ten}},
		},
		{
			key:  upcoming,
			body: `{"type":"UNSCHEDULED","maintenance_status":"ONGOING","can_reschedule":false,"window_start_time":"2030-03-04T11:00:00+00:00"}`,
			want: []brief{{ID: "upcoming-maintenance", Kind: imds.KindAdvisory, NotBefore: ten.Add(time.Hour), Started: true}},
		},
		{key: upcoming, body: `{"error":"oops"}`, wantErr: imds.ErrMalformed},

		{key: shutdown, body: `{"stopState":"UNSPECIFIED"}`},
		{
			key:  shutdown,
			body: `{"stopState":"PENDING_STOP","targetState":"DELETED","maxDuration":"600","requestTimestamp":"2030-03-04T10:00:00Z"}`,
			want: []brief{{ID: "shutdown-deleted", Kind: imds.KindTerminate, IssuedAt: ten, NotBefore: ten.Add(10 * time.Minute)}},
		},
		{
			key:  shutdown,
			body: `{"stopState":"PENDING_STOP","targetState":"STOPPED","maxDuration":60,"requestTimestamp":"2030-03-04T10:00:00Z"}`,
			want: []brief{{ID: "shutdown-stopped", Kind: imds.KindStop, IssuedAt: ten, NotBefore: ten.Add(time.Minute)}},
		},
		{key: shutdown, body: `{"stopState":"STOPPING","targetState":"STOPPED"}`, want: []brief{{ID: "shutdown-stopped", Kind: imds.KindStop, Started: true}}},
		{key: shutdown, body: `{"stopState":"","targetState":""}`},
		{key: shutdown, body: `{"message":"oops"}`, wantErr: imds.ErrMalformed},
		{key: shutdown, body: `{"error":"oops"}`, wantErr: imds.ErrMalformed},
	} {
		t.Run(tc.body, func(t *testing.T) {
			run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
				tb.Serve(server, tc.key, tc.body)
				events, err := client.Events(t.Context(), nil)
				var got []brief
				for _, e := range events {
					got = append(got, brief{ID: e.ID, Kind: e.Kind, NotBefore: e.NotBefore, IssuedAt: e.IssuedAt, Started: e.Started})
				}
				tb.Equal(t, got, tc.want)
				tb.Equal(t, err, tc.wantErr)
			})
		})
	}
}

func TestUpcomingMaintenanceMayBeADirectory(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		server.Update(func(m *imdstest.Machine) { m.GCP.MaintenanceDirectory = true })
		assert.Empty(t, tb.Must(client.Events(t.Context(), nil))(t))
		tb.Equal(t, tb.Requests(server, "upcoming")[0].Status, 301)

		watch := tb.Watch(t, client, nil)
		time.Sleep(time.Minute + time.Second)
		start := time.Now().Add(24 * time.Hour)
		event, _ := watch.AwaitAdded(t, time.Millisecond, func() {
			tb.Must(server.Publish(imdstest.Event{Code: "upcoming-maintenance", NotBefore: start}))(t)
		})
		tb.Equal(t, event.NotBefore, start)
	})
}

func TestASidecarDoesNotEndTheWatch(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		heal := server.Inject(imdstest.Fault{Effect: imdstest.Proxy(404)})
		watch := tb.Watch(t, client, nil)
		time.Sleep(time.Minute)
		assert.Contains(t, tb.Is(t, watch.Last(t).Err, imds.ErrDenied).Hint, "sidecar")
		watch.AwaitAdded(t, 3*time.Second, func() {
			heal()
			tb.Must(server.Preempt(0))(t)
		})
	})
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
	for code, notice := range map[string]time.Duration{"MIGRATE_ON_HOST_MAINTENANCE": time.Minute, "TERMINATE_ON_HOST_MAINTENANCE": 10 * time.Minute} {
		run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
			watch := tb.Watch(t, client, nil)
			time.Sleep(90 * time.Second)
			want := time.Now().Add(notice)
			// The emulator refuses a migration's warning unless the key has been read.
			e, _ := watch.AwaitAdded(t, 30*time.Second, func() { tb.Must(server.Publish(imdstest.Event{Code: code}))(t) })
			tb.Equal(t, e.NotBefore, want)
			assert.True(t, e.Estimated)
			tb.Equal(t, e.Kind.Disruptive(), notice > time.Minute)
			tb.Equal(t, watch.History(), []string{"+" + code})

			late := tb.Must(tb.Client(t, gcp.Provider(nil), server).Events(t.Context(), nil))(t)[0]
			tb.Equal(t, late.ID, e.ID)
			tb.Equal(t, late.NotBefore, time.Time{})
			assert.True(t, late.Due(0))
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
func TestAnEventProvesThatItsKeyIsNotHidden(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		id := tb.Must(server.Publish(imdstest.Event{Code: "STOPPED"}))(t)
		watch := tb.Watch(t, client, &imds.WatchOptions{Feeds: []string{gcp.FeedShutdownDetails}})
		server.Inject(imdstest.Fault{Path: "scheduling/preemptible", Effect: imdstest.Hang()})
		time.Sleep(time.Second)
		server.Withdraw(id)
		time.Sleep(time.Minute)
		tb.Equal(t, watch.History(), []string{"+STOPPED", "-STOPPED"})
	})
}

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
		assert.NoError(t, watch.Last(t).Err)
		assert.NoError(t, watch.Final())
	})
}

func TestABrokenCheckForASidecarStopsNoFeed(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		server.Inject(imdstest.Fault{Path: "instance/id", Effect: imdstest.Status(503)})
		server.Inject(imdstest.Fault{Path: "preempted", Count: 2, Effect: imdstest.Status(404)})
		watch := tb.Watch(t, client, &imds.WatchOptions{Feeds: []string{gcp.FeedPreempted}})
		time.Sleep(500 * time.Millisecond)
		watch.AwaitAdded(t, 3*time.Second, func() { tb.Must(server.Preempt(0))(t) })
	})
}

func TestAnUnconfirmed404DoesNotEndTheWatch(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		server.Inject(imdstest.Fault{Path: "instance/id", Effect: imdstest.Hang(), For: time.Minute})
		server.Inject(imdstest.Fault{Effect: imdstest.Status(404), For: time.Minute})
		_, err := client.Events(t.Context(), &imds.EventsOptions{Feeds: []string{gcp.FeedPreempted}})
		assert.ErrorIs(t, err, imds.ErrUnavailable)
		assert.NotErrorIs(t, err, errors.ErrUnsupported, "that tells a program to stop looking")

		watch := tb.Watch(t, client, &imds.WatchOptions{Feeds: []string{gcp.FeedPreempted}})
		time.Sleep(time.Minute)
		assert.NoError(t, watch.Final())
		watch.AwaitAdded(t, 4*time.Second, func() { tb.Must(server.Preempt(0))(t) })
	})
}

func TestALongerPreemptionNoticeCanBeSet(t *testing.T) {
	for name, tt := range map[string]struct {
		variable string
		opts     *gcp.Options
		want     time.Duration
	}{
		"by default":    {},
		"by a variable": {variable: " 120s ", want: 2 * time.Minute},
		"by the option": {variable: "5s", opts: &gcp.Options{PreemptionNotice: 2 * time.Minute}, want: 2 * time.Minute},
	} {
		t.Setenv("CLOUDMETA_GCP_PREEMPTION_NOTICE", tt.variable)
		tb.Run(t, name, func(t *testing.T) {
			server := imdstest.NewGCP()
			watch := tb.Watch(t, tb.Client(t, gcp.Provider(tt.opts), server), nil)
			e, _ := watch.AwaitAdded(t, time.Second, func() { tb.Must(server.Preempt(0))(t) })
			assert.Equal(t, tt.want, e.NotBefore.Sub(e.FirstSeen))
		})
	}
	for _, wrong := range []string{"120", "-1s", "soon"} {
		t.Setenv("CLOUDMETA_GCP_PREEMPTION_NOTICE", wrong)
		tb.Is(t, tb.Err(imds.New(gcp.Provider(nil), nil)), imds.ErrInvalid)
	}
}
