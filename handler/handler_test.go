package handler_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/handler"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
	"github.com/cloudmeta/cloudmeta/openstack"
)

func TestNewRefusesWrongOptions(t *testing.T) {
	client := tb.Client(t, onAWS.provider, imdstest.NewAWS())
	drain := func(context.Context, handler.Notice) error { return nil }
	for want, opts := range map[string]handler.Options{
		"Drain is nil": {},
		"negative":     {Drain: drain, Lead: -1},
		"MaxBackoff":   {Drain: drain, MinBackoff: 2, MaxBackoff: 1},
		`"spot"`:       {Drain: drain, Kinds: []imds.EventKind{"spot"}},
	} {
		_, err := handler.New(client, opts)
		assert.ErrorIs(t, err, imds.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
	assert.ErrorIs(t, tb.Err(handler.New(nil, handler.Options{Drain: drain})), imds.ErrInvalid)
}

func TestOnlyOneRunAtATime(t *testing.T) {
	on(t, onAWS, func(r *rig) {
		r.startIdle()
		assert.ErrorIs(r, r.handler.Run(r.Context()), imds.ErrInvalid)
		assert.NoError(r, r.stop())
		assert.NoError(r, r.handler.Run(tb.Deadline(r, time.Minute)))
		r.after(0, "restore")
	})
}

func TestRunEndsIfThereCanBeNoEvents(t *testing.T) {
	on(t, cloud{openstack.Provider(nil), imdstest.NewOpenStack}, func(r *rig) {
		r.start()
		assert.ErrorIs(r, r.wait(), errors.ErrUnsupported)
		r.after(0)
	})
	on(t, onAWS, func(r *rig) {
		r.preempt()
		r.next(take(10 * time.Second))
		r.start()
		r.after(time.Second, "drain")
		_ = r.client.Close()
		assert.ErrorIs(r, r.wait(), imds.ErrClosed)
		assert.Equal(r, []error{nil}, r.allResults(), "the drain should finish")
	})
}

func TestStopReadsOnceMore(t *testing.T) {
	onEveryCloud(t, func(r *rig) {
		r.startIdle()
		r.after(100 * time.Millisecond)
		r.server.Inject(imdstest.Fault{Effect: imdstest.Delay(100 * time.Millisecond)})
		r.server.DropConnections()
		r.sigterm()
		r.preempt()
		assert.NoError(r, r.wait())
		r.after(0, "drain")
	})
}

func TestAHungFeedDoesNotDelayTheLastDrain(t *testing.T) {
	on(t, onAWS, func(r *rig) {
		r.startIdle()
		r.after(100 * time.Millisecond)
		r.server.Inject(imdstest.Fault{Path: "maintenance", Effect: imdstest.Hang()})
		r.preempt()
		r.sigterm()
		r.after(time.Millisecond, "drain")
		tb.Takes(r, 0, 2*time.Second, func() { assert.NoError(r, r.wait()) })
	})
}

func TestRunWithAContextThatHasEndedStillDrains(t *testing.T) {
	onEveryCloud(t, func(r *rig) {
		r.preempt()
		r.start()
		assert.NoError(r, r.stop())
		r.after(0, "drain")
	})
}

func TestStopGivesDrainsABoundedTime(t *testing.T) {
	for name, tt := range map[string]struct {
		steps   []step
		takes   time.Duration
		calls   []string
		wantErr error
	}{
		"finishes":            {steps: []step{take(20 * time.Second)}, takes: 20 * time.Second},
		"is cancelled":        {steps: []step{take(time.Hour)}, takes: 25 * time.Second, wantErr: handler.ErrStopped},
		"ignores its context": {steps: []step{ignoreContext(time.Hour)}, takes: 26 * time.Second, wantErr: handler.ErrStopped},
		"is tried once more":  {steps: []step{fail}, calls: []string{"drain"}},
		"fails again":         {steps: []step{fail, fail}, calls: []string{"drain"}, wantErr: errBroken},
	} {
		t.Run(name, func(t *testing.T) {
			on(t, onAWS, func(r *rig) {
				r.preempt()
				r.next(tt.steps...)
				r.start()
				r.after(0, "drain")
				tb.Takes(r, tt.takes, tt.takes, func() { assert.ErrorIs(r, r.stop(), tt.wantErr) })
				r.after(0, tt.calls...)
			})
		})
	}
}

func TestStopInAnOutageUsesWhatWasKnown(t *testing.T) {
	onEveryCloud(t, func(r *rig) {
		r.options.MinBackoff = time.Minute
		r.preempt()
		r.next(fail)
		r.start()
		r.after(time.Second, "drain")
		r.server.Inject(imdstest.Fault{Effect: imdstest.Hang()})
		tb.Takes(r, 2*time.Second, 2*time.Second, func() { assert.NoError(r, r.stop()) })
		r.after(0, "drain")
	})
}

func TestStopCancelsARestoreAndStartsNone(t *testing.T) {
	on(t, onAWS, func(r *rig) {
		r.next(take(time.Hour))
		r.startIdle()
		tb.Takes(r, 0, 0, func() { assert.NoError(r, r.stop()) })

		id := r.preempt()
		r.next(take(time.Hour))
		r.start()
		r.after(time.Second, "drain")
		r.server.Withdraw(id)
		assert.NoError(r, r.stop())
		r.after(0)
		assert.Equal(r, []error{handler.ErrStopped, handler.ErrWithdrawn}, r.allResults())
	})
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

// A brokenLogger misbehaves as soon as it is asked anything.
type brokenLogger struct {
	slog.Handler
	misbehave func()
}

func (b brokenLogger) Enabled(context.Context, slog.Level) bool {
	b.misbehave()
	return false
}

func TestReportsDelayNoDrain(t *testing.T) {
	for _, blocks := range []bool{true, false} {
		on(t, onAzure, func(r *rig) {
			misbehave := func() {
				if !blocks {
					panic("oops")
				}
				<-r.Context().Done()
			}
			r.options.Logger = slog.New(brokenLogger{slog.DiscardHandler, misbehave})
			r.options.OnStatus = func(handler.Status) { misbehave() }
			r.startIdle()
			for range 100 { // enough to fill the log's queue
				id := r.preempt()
				r.after(time.Second, "drain")
				r.server.Withdraw(id)
				r.after(time.Second, "restore")
			}
			tb.Takes(r, 0, 2*time.Second, func() { assert.NoError(r, r.stop()) })
		})
	}
}

func TestReportsTellTheStory(t *testing.T) {
	on(t, onAzure, func(r *rig) {
		var mu sync.Mutex
		var states []handler.State
		var log strings.Builder
		r.options.Logger = slog.New(slog.NewTextHandler(writerFunc(func(p []byte) { log.Write(p) }), nil))
		r.options.OnStatus = func(s handler.Status) {
			mu.Lock()
			defer mu.Unlock()
			states = append(states, s.State)
		}
		r.server.Inject(imdstest.Fault{Effect: imdstest.Delay(10 * time.Millisecond)})
		r.startIdle()
		r.next(func(context.Context) error { panic("oops") }, take(5*time.Second))
		id := r.schedule("Reboot", 11*time.Minute)
		r.after(2*time.Minute, "drain", "drain")
		assert.Equal(r, "reboot event "+id, r.handler.Status().Reason)
		r.server.Withdraw(id)
		r.after(2*time.Second, "restore")
		assert.NoError(r, r.stop())

		assert.Equal(r, []handler.State{"unknown", "idle", "pending", "draining", "drained", "idle", "unknown"}, slices.Compact(slices.Clone(states)))
		assert.Less(r, len(states), 12, "OnStatus should be called only for a change")
		assert.Regexp(r, `(?s)event pending.*draining.*handler_test.go.*drain failed.*oops.*attempt=2.*drained.*event withdrawn.*restored`, log.String())
	})
}

func TestCallersShareNoMemoryWithTheHandler(t *testing.T) {
	on(t, onAzure, func(r *rig) {
		r.preempt()
		r.start()
		r.after(time.Second, "drain")
		r.lastNotice().Resources[0] = "changed"
		r.handler.Status().Events[0].Resources[0] = "changed"
		assert.Equal(r, []string{r.server.Machine().Name}, r.handler.Status().Events[0].Resources)
	})
}
