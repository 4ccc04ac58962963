package feeds

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cloudmeta/cloudmeta/imds/internal/pace"
)

const (
	interval   = 5 * time.Second
	blindAfter = 7 * time.Second
)

var (
	errDown    = errors.New("down")
	errOverdue = errors.New("overdue")
)

// A rig is one feed whose service the test controls. An event is "ID" or "ID=detail".
type rig struct {
	*Store[string]

	mu        sync.Mutex
	reading   Reading[string]
	hung      bool
	budget    int
	polls     []time.Duration // since the start
	longPolls int
	open      bool // a long poll is open
	serial    bool // a poll waits while a long poll is open
}

func newRig(t *testing.T, longPolling bool) *rig {
	r, start := new(rig), time.Now()
	spec := Spec[string]{Name: "feed", Interval: interval, Latency: func() time.Duration { return 0 }}
	spec.Poll = func(ctx context.Context, _ func(error)) error {
		r.edit(func() { r.polls = append(r.polls, time.Since(start)) })
		for blocked := true; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			if r.edit(func() { blocked = r.hung || r.serial && r.open }); !blocked {
				_, err := r.Read(func(bool) (reading Reading[string]) {
					r.edit(func() { reading = r.reading })
					return reading
				})
				return err
			}
		}
		return ctx.Err()
	}
	spec.SpendBudget = func() (ok bool) {
		r.edit(func() { ok, r.budget = r.budget > 0, r.budget-1 })
		return ok
	}
	if longPolling {
		spec.LongPoll = func(ctx context.Context, _ string) ([]string, string, error) {
			r.edit(func() { r.open, r.longPolls = true, r.longPolls+1 })
			defer r.edit(func() { r.open = false })
			return nil, "version", pace.Sleep(ctx, 10*time.Second)
		}
	}
	r.Store = NewSet(Config[string]{
		ID:         func(e string) string { return strings.Split(e, "=")[0] },
		Equal:      func(a, b string) bool { return a == b },
		Complete:   func(_ string, read, _ []string, _ bool) []string { return read },
		MaxEvents:  3,
		BlindAfter: blindAfter,
		ErrOverdue: errOverdue,
		OnChange:   func(context.Context, string, error) {},
		Go: func(work func(context.Context)) bool {
			go work(t.Context())
			return true
		},
	}).Add(spec)
	return r
}

func (r *rig) edit(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// serve changes the service's answer, and waits until it has been polled.
func (r *rig) serve(err error, events ...string) {
	r.edit(func() { r.reading = Reading[string]{Events: events, Err: err} })
	time.Sleep(interval * 5 / 4)
}

func (r *rig) watch(t *testing.T) *Watcher[string] {
	w := r.set.Watch([]*Store[string]{r.Store}, func(string) bool { return true })
	t.Cleanup(func() { w.Close() })
	synctest.Wait()
	return w
}

func next(t *testing.T, w *Watcher[string]) Update[string] {
	t.Helper()
	synctest.Wait()
	u, news := w.Next(false)
	require.True(t, news)
	return u
}

func TestChangesAreMergedUntilTheWatcherAsks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, false)
		w := r.watch(t)
		r.serve(nil, "stays", "changes=1", "goes")
		next(t, w)
		_, news := w.Next(false)
		assert.False(t, news)

		r.serve(nil, "stays", "fleeting")
		r.serve(nil, "stays", "changes=2", "comes")
		u := next(t, w)
		assert.Equal(t, []string{"stays", "changes=2", "comes"}, u.Pending)
		assert.Equal(t, []string{"fleeting", "comes"}, u.Added)
		assert.Equal(t, []string{"changes=2"}, u.Changed)
		assert.Equal(t, []string{"fleeting", "goes"}, u.Removed)
	})
}

func TestAFailedReadCanAddAnEventButNotRemoveOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, false)
		w := r.watch(t)
		r.serve(nil, "old")
		r.serve(errDown)
		r.serve(errDown, "new")
		u := next(t, w)
		assert.Equal(t, []string{"new", "old"}, u.Pending)
		assert.ErrorIs(t, u.Feeds[0].Err, errDown)
	})
}

func TestAnOvertakenReadIsRepeated(t *testing.T) {
	r, reads := newRig(t, false), 0
	events, err := r.Read(func(bool) Reading[string] {
		if reads++; reads > 1 {
			return Reading[string]{Events: []string{"new"}}
		}
		_, _ = r.Read(func(bool) Reading[string] { return Reading[string]{Events: []string{"new"}} })
		return Reading[string]{} // This answer is from before the event.
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"new"}, events)
}

func TestASilentFeedGoesBlindPastItsDueTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, false)
		w := r.watch(t)
		next(t, w)
		r.edit(func() { r.hung = true })
		time.Sleep(interval + blindAfter - time.Millisecond)
		assert.NoError(t, r.State().Err)
		time.Sleep(time.Millisecond)
		assert.ErrorIs(t, next(t, w).Feeds[0].Err, errOverdue)

		r.edit(func() { r.hung = false })
		time.Sleep(time.Second)
		assert.NoError(t, next(t, w).Feeds[0].Err)
	})
}

func TestAFailingFeedIsPolledEarlyOnlyWhileTheBudgetPays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, false)
		r.budget, r.reading.Err = 2, errDown
		r.watch(t)
		time.Sleep(time.Minute)
		r.edit(func() {
			assert.Equal(t, []time.Duration{0, time.Second, 2 * time.Second}, r.polls[:3])
			gaps := map[time.Duration]bool{}
			for i := 3; i < len(r.polls); i++ {
				gap := r.polls[i] - r.polls[i-1]
				assert.InDelta(t, interval*11/10, gap, float64(interval/10))
				gaps[gap] = true
			}
			assert.Greater(t, len(gaps), 1, "there is no jitter")
		})
	})
}

func TestWhenAFeedIsAbsent(t *testing.T) {
	for name, tc := range map[string]struct {
		before Reading[string]
		absent bool
	}{
		"it has only ever failed":           {before: Reading[string]{Err: errDown}, absent: true},
		"it was only assumed to be idle":    {before: Reading[string]{Assumed: true}, absent: true},
		"it has answered, and so it exists": {},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, false)
				r.reading = tc.before
				w := r.watch(t)
				r.serve(errors.ErrUnsupported)
				u, _ := w.Next(false)
				assert.False(t, u.Absent, "it has not held for long enough")
				time.Sleep(absentAfter + absentInterval)
				u, _ = w.Next(false)
				assert.Equal(t, tc.absent, u.Absent)
			})
		})
	}
}

func TestAFeedThatAnswersBeforeTheWatcherLooksIsNotAbsent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, false)
		r.reading.Err = errors.ErrUnsupported
		w := r.watch(t)
		time.Sleep(time.Minute)
		_, err := r.Read(func(bool) Reading[string] { return Reading[string]{} })
		require.NoError(t, err)
		assert.False(t, next(t, w).Absent)
	})
}

func TestALongPollThatBlocksTheServerRestsLongerEachTime(t *testing.T) {
	for name, tc := range map[string]struct {
		serial        bool
		wantLongPolls int
	}{
		"the server is concurrent": {wantLongPolls: 61},
		"it is not":                {serial: true, wantLongPolls: 4}, // after rests of 10, 40 and 160 s
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, true)
				r.serial = tc.serial
				r.watch(t)
				time.Sleep(10*time.Minute + time.Second)
				r.edit(func() { assert.Equal(t, tc.wantLongPolls, r.longPolls) })
			})
		})
	}
}

func TestASlowRefusalIsNotTakenForAHeldLongPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, true)
		r.spec.LongPoll = func(ctx context.Context, _ string) ([]string, string, error) {
			r.edit(func() { r.longPolls++ })
			return nil, "", errors.Join(pace.Sleep(ctx, 2*time.Second), errDown)
		}
		r.watch(t)
		time.Sleep(time.Minute)
		r.edit(func() { assert.LessOrEqual(t, r.longPolls, 5) })
	})
}

func TestABurstOfChangesIsNotDelayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, true)
		r.spec.LongPoll = func(context.Context, string) (events []string, version string, _ error) {
			r.edit(func() {
				r.longPolls++
				events = []string{strconv.Itoa(r.longPolls)}
			})
			return events, "version", nil
		}
		r.watch(t)
		time.Sleep(50 * time.Millisecond)
		r.edit(func() { assert.GreaterOrEqual(t, r.longPolls, 8) })
	})
}

func TestAFeedWhoseAnswersAlternateDoesNotSpin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, true)
		r.spec.LongPoll = func(context.Context, string) (events []string, version string, _ error) {
			r.edit(func() {
				if r.longPolls++; r.longPolls%2 == 0 {
					events = []string{"flickering"}
				}
			})
			return events, "version", nil
		}
		r.watch(t)
		time.Sleep(time.Minute)
		r.edit(func() { assert.Less(t, r.longPolls, 20) })
	})
}

func TestASecondWatcherSeesAHealthyFeedsEventsHoweverOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, false)
		r.spec.Interval, r.reading.Events = time.Hour, []string{"pending"}
		r.watch(t)
		time.Sleep(30 * time.Minute)
		assert.Equal(t, []string{"pending"}, next(t, r.watch(t)).Pending)
	})
}
