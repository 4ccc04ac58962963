package chaos

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// TestSoak keeps one client and one watcher through a new schedule every hour.
// Each hour is judged as in TestChaos, and heap and goroutines must stay flat.
func TestSoak(t *testing.T) {
	for i, c := range clouds {
		t.Run(string(c.name), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { soak(t, c, *firstSeed+uint64(i)) })
		})
	}
}

// heapAllowance is far less than one object for each of a week's polls.
const heapAllowance = 256 << 10

func soak(t *testing.T, c *cloud, seed uint64) {
	d := newDice(seed)
	setup := d.setup(c)
	setup.kind, setup.firstEventsDelay = storm, 0 // only the first hour would have the delay
	w := newWorld(t, setup)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	var resident *watch
	var heaps []int64
	var goroutines []int
	requests, hours := 0, max(int(*soakFor/time.Hour), 2)
	for hour := range hours {
		setup.kind = pick(d, storm, storm, storm, lasting, slow)
		r := w.begin(d.schedule(setup, false))
		if hour == 0 && len(c.feeds) > 0 {
			resident = w.addWatch(watchPlan{foreign: true, stay: never / 2})
			go w.watch(ctx, resident)
		} else if resident != nil {
			w.edit(func(r *record) { r.carryOver(resident) })
		}
		w.play(r)
		w.settle(r)
		w.judge()
		w.user.mend()
		if len(r.violations) > 0 {
			t.Errorf("seed %d, hour %d: %s", *firstSeed, hour, r.report(true))
			w.begin(schedule{})
			break
		}
		// The rest of the hour is quiet, and not kept.
		requests += len(r.exchanges)
		w.begin(schedule{})
		time.Sleep(time.Until(r.start.Add(time.Hour)))
		w.edit(func(quiet *record) {
			requests += len(quiet.exchanges)
			if resident != nil && resident.updates[len(resident.updates)-1].Pending != nil {
				t.Errorf("seed %d, hour %d: events are pending that were withdrawn", *firstSeed, hour)
			}
		})
		w.forget()
		heaps, goroutines = append(heaps, liveHeap()), append(goroutines, len(libraryGoroutines()))
	}
	cancel()
	w.finish()
	w.edit(func(r *record) {
		if len(r.violations) > 0 {
			t.Errorf("seed %d, at the end: %s", *firstSeed, r.report(false))
		}
	})
	if t.Failed() {
		return
	}

	// A poll may be under way at any sample, so the quarters' least are compared.
	quarter := max(hours/4, 1)
	earlyHeap, lateHeap := slices.Min(heaps[:quarter]), slices.Min(heaps[hours-quarter:])
	// GCP holds a long poll on some feeds only once they have had an event.
	early, late := slices.Max(goroutines[:quarter]), slices.Min(goroutines[hours-quarter:])
	t.Logf("%d hours, %d requests: heap from %d to %d KiB, goroutines from %d to %d", hours, requests, earlyHeap>>10, lateHeap>>10, early, late)
	if lateHeap-earlyHeap > heapAllowance || late > early {
		t.Errorf("seed %d: not flat: heap by the hour %v, goroutines %v", *firstSeed, heaps, goroutines)
	}
}

// carryOver starts a new record of a watch, from a view with nothing pending.
func (r *record) carryOver(w *watch) {
	last := w.updates[len(w.updates)-1]
	last.at, last.Added, last.Changed, last.Removed = 0, nil, nil, nil
	w.from, w.updates, r.watches = 0, []update{last}, append(r.watches, w)
}

// settle withdraws every event, and lets the caches take in the truth, so that
// the next schedule need not know of this one's faults.
func (w *world) settle(r *record) {
	for _, s := range r.steps {
		if p, ok := s.do.(publish); ok {
			w.take(withdraw{p.feed, p.event.ID})
		}
	}
	time.Sleep(olderVersionFor + time.Minute)
	for _, op := range []op{opInstance, opNetwork, opTags} {
		w.call(callPlan{op: op, deadline: time.Minute})
	}
}

// forget drops what the tests themselves would pile up.
func (w *world) forget() {
	w.begin(schedule{})
	w.server.ClearRequests()
	w.edit(func(*record) {
		if w.cloud != onAWS { // whose keys may be served however long ago they expired
			maps.DeleteFunc(w.issued, func(_ string, i issue) bool { return time.Since(i.expires) > time.Hour })
		}
	})
}

func liveHeap() int64 {
	synctest.Wait()
	runtime.GC()
	runtime.GC() // the second empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
