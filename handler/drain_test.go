package handler_test

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/handler"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func TestDrainsOnceForEachNotice(t *testing.T) {
	onEveryCloud(t, func(r *rig) {
		r.startIdle()
		for range 2 { // AWS and GCP give the second notice the ID of the first.
			id := r.preempt()
			r.after(time.Second, "drain")
			r.after(time.Minute)
			r.server.Withdraw(id)
			r.after(2*time.Second, "restore")
		}
	})
}

func TestRetriesADrainWithBackoff(t *testing.T) {
	onEveryCloud(t, func(r *rig) {
		r.preempt()
		r.next(fail, func(context.Context) error { panic("oops") }, func(context.Context) error { runtime.Goexit(); return nil }, fail, fail)
		r.start()
		r.after(0, "drain")
		assert.ErrorIs(r, r.wantState(handler.Draining).Events[0].Err, errBroken)
		for _, pause := range []time.Duration{1, 2, 4, 5, 5} {
			r.after(pause*time.Second - 1)
			r.after(1, "drain")
		}
		r.after(time.Minute)
		assert.Equal(r, 6, r.lastNotice().Attempt)
		r.wantState(handler.Drained)
	})
}

func TestWaitsUntilDue(t *testing.T) {
	for lead, want := range map[time.Duration]time.Duration{0: 10 * time.Minute, time.Minute: time.Minute} {
		on(t, onAzure, func(r *rig) {
			r.options.Lead = lead
			r.startIdle()
			r.schedule("Reboot", want+20*time.Second)
			r.after(19 * time.Second)
			r.wantState(handler.Pending)
			r.after(time.Second, "drain")
		})
	}
}

func TestDrainsOnlyForTheChosenKindsAndThisMachine(t *testing.T) {
	for want, kinds := range map[imds.EventKind][]imds.EventKind{imds.KindReboot: nil, imds.KindPause: {imds.KindPause}} {
		on(t, onAzure, func(r *rig) {
			r.options.Kinds = kinds
			r.schedule("Freeze", time.Minute)
			r.schedule("Reboot", time.Minute)
			r.publish(imdstest.Event{Code: "Preempt", Resources: []string{"another-vm"}})
			r.start()
			r.after(time.Minute, "drain")
			assert.Equal(r, want, r.lastNotice().Kind)
			assert.Len(r, r.wantState(handler.Drained).Events, 2)
		})
	}
}

func TestWatchesOnlyTheChosenFeeds(t *testing.T) {
	on(t, onAWS, func(r *rig) {
		r.options.Feeds = []string{"spot"}
		r.schedule("system-reboot", time.Minute)
		r.startIdle()
		assert.NoError(r, r.stop())
		r.after(0)
	})
}

func TestTheMostUrgentGoFirstAndAPreemptionNeverWaits(t *testing.T) {
	on(t, onAzure, func(r *rig) {
		var ids []string
		for i := range 10 {
			ids = append(ids, r.schedule("Reboot", time.Duration(500-i)*time.Second))
		}
		r.next(slices.Repeat([]step{take(time.Hour)}, 11)...)
		r.start()
		r.after(time.Second, slices.Repeat([]string{"drain"}, 8)...)
		var begun []string
		for _, n := range r.notices {
			begun = append(begun, n.ID)
		}
		assert.ElementsMatch(r, ids[2:], begun)

		preemption := r.schedule("Preempt", 9*time.Minute)
		r.after(time.Second, "drain")
		assert.Equal(r, preemption, r.lastNotice().ID)
		assert.Equal(r, preemption, r.handler.Status().Events[0].ID)

		r.server.Withdraw(preemption)
		r.server.Withdraw(ids[9])
		r.after(time.Second, "drain")
		assert.Equal(r, ids[1], r.lastNotice().ID)
	})
}

func TestDeadline(t *testing.T) {
	const guess = 30 * time.Second
	for name, tt := range map[string]struct {
		cloud        cloud
		code         string
		notice, skew time.Duration
		started      bool
		noDate       bool
		want         time.Duration
		guessed      bool
	}{
		"known":                 {cloud: onAWS, code: "terminate", notice: 2 * time.Minute, want: 2 * time.Minute},
		"near":                  {cloud: onAzure, code: "Preempt", notice: 5 * time.Second, want: 5 * time.Second},
		"passed":                {cloud: onAWS, code: "terminate", notice: -time.Minute, want: guess, guessed: true},
		"unknown":               {cloud: onAWS, code: "Terminated", want: guess, guessed: true},
		"started":               {cloud: onAzure, code: "Reboot", notice: time.Hour, started: true, want: guess, guessed: true},
		"no notice":             {cloud: onGCP, code: "preempted", want: guess, guessed: true},
		"estimated":             {cloud: onGCP, code: "MIGRATE_ON_HOST_MAINTENANCE", want: time.Minute, guessed: true},
		"our clock is behind":   {cloud: onAWS, code: "terminate", notice: 2 * time.Minute, skew: time.Hour, want: 2 * time.Minute},
		"our clock is ahead":    {cloud: onAWS, code: "terminate", notice: 2 * time.Minute, skew: -time.Hour, want: 2 * time.Minute},
		"behind, with no date ": {cloud: onAWS, code: "terminate", notice: 2 * time.Minute, skew: time.Hour, noDate: true, want: guess, guessed: true},
	} {
		t.Run(name, func(t *testing.T) {
			on(t, tt.cloud, func(r *rig) {
				r.options.Kinds = []imds.EventKind{imds.KindPreempt, imds.KindTerminate, imds.KindReboot, imds.KindPause}
				r.server.Update(func(m *imdstest.Machine) { m.ClockOffset, m.NoDate = tt.skew, tt.noDate })
				r.startIdle()
				published := time.Now()
				r.next(take(time.Hour))
				r.publish(imdstest.Event{Code: tt.code, NotBefore: published.Add(tt.notice), Started: tt.started})
				r.after(5*time.Minute, "drain")

				n := r.lastNotice()
				assert.Equal(r, tt.guessed, n.Guessed)
				if tt.guessed {
					assert.WithinDuration(r, n.FirstSeen.Add(tt.want), n.Deadline, 0)
				} else {
					assert.WithinRange(r, n.Deadline, published.Add(tt.want-time.Second), published.Add(tt.want))
				}
				assert.Len(r, r.allResults(), 1, "the deadline cancelled the drain")
			})
		})
	}
}

func TestApproval(t *testing.T) {
	approving := func(r *rig, before ...step) *atomic.Int32 {
		var calls atomic.Int32
		r.options.Approve = func(ctx context.Context, e imds.Event) error {
			if i := int(calls.Add(1)) - 1; i < len(before) {
				return before[i](ctx)
			}
			return r.client.Approve(ctx, e, nil)
		}
		return &calls
	}
	t.Run("is off by default", func(t *testing.T) {
		on(t, onAzure, func(r *rig) {
			r.schedule("Reboot", time.Minute)
			r.start()
			r.after(time.Minute, "drain")
			assert.Empty(r, r.server.Approved())
		})
	})
	t.Run("follows a successful drain, and is retried", func(t *testing.T) {
		on(t, onAzure, func(r *rig) {
			calls := approving(r, fail, func(context.Context) error { panic("oops") })
			id := r.schedule("Reboot", 5*time.Minute)
			r.next(fail, take(10*time.Second))
			r.start()
			r.after(10*time.Second, "drain", "drain")
			assert.Zero(r, calls.Load())
			r.after(time.Minute)
			assert.Equal(r, []string{id}, r.server.Approved())
			assert.EqualValues(r, 3, calls.Load())
		})
	})
	t.Run("keeps the client's guards", func(t *testing.T) {
		on(t, onAzure, func(r *rig) {
			calls := approving(r)
			r.publish(imdstest.Event{Code: "Reboot", NotBefore: time.Now(), Resources: []string{r.server.Machine().Name, "another-vm"}})
			r.start()
			r.after(time.Minute, "drain")
			assert.Empty(r, r.server.Approved())
			assert.EqualValues(r, 1, calls.Load())
			assert.ErrorIs(r, r.wantState(handler.Drained).Events[0].Err, imds.ErrInvalid)
		})
	})
	t.Run("that blocks delays nothing", func(t *testing.T) {
		on(t, onAzure, func(r *rig) {
			approving(r, ignoreContext(time.Hour))
			id := r.schedule("Reboot", time.Minute)
			r.start()
			r.after(time.Second, "drain")
			r.server.Withdraw(id)
			r.after(time.Second, "restore")
			r.preempt()
			r.after(time.Second, "drain")
		})
	})
	t.Run("is not tried on a cloud without it", func(t *testing.T) {
		on(t, onAWS, func(r *rig) {
			calls := approving(r)
			r.preempt()
			r.start()
			r.after(time.Minute, "drain")
			assert.Zero(r, calls.Load())
		})
	})
}

func TestEnviron(t *testing.T) {
	n := handler.Notice{
		Event: imds.Event{
			ID: "1", Kind: imds.KindReboot, Code: "a\x00b", Description: strings.Repeat("é", 3000),
			Initiator: imds.InitiatorUser, IssuedAt: time.Unix(10, 0),
			NotBefore: time.Unix(60, 0).In(time.FixedZone("", 3600)),
		},
		Deadline: time.Unix(30, 0), Guessed: true,
	}
	assert.Equal(t, []string{
		"CLOUDMETA_EVENT_ID=1",
		"CLOUDMETA_EVENT_KIND=reboot",
		"CLOUDMETA_EVENT_CODE=a\uFFFDb",
		"CLOUDMETA_EVENT_DESCRIPTION=" + strings.Repeat("é", 2046) + "...",
		"CLOUDMETA_EVENT_INITIATOR=user",
		"CLOUDMETA_EVENT_ISSUED_AT=1970-01-01T00:00:10Z",
		"CLOUDMETA_EVENT_NOT_BEFORE=1970-01-01T00:01:00Z",
		"CLOUDMETA_EVENT_NOT_AFTER=",
		"CLOUDMETA_EVENT_STARTED=false",
		"CLOUDMETA_EVENT_DEADLINE=1970-01-01T00:00:30Z",
		"CLOUDMETA_EVENT_DEADLINE_GUESSED=true",
	}, n.Environ())
}
