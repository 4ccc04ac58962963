package testbed

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

// A Recorder keeps what a watch yields. It is for tests on the fake clock.
type Recorder struct {
	mu      sync.Mutex
	updates []Stamped
	final   error
}

// A Stamped update has the time of its arrival.
type Stamped struct {
	imds.Update
	At time.Time
}

// Watch records a watch until the test ends.
func Watch(t *testing.T, client *imds.Client, opts *imds.WatchOptions) *Recorder {
	r := &Recorder{}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for u, err := range client.Watch(ctx, opts) {
			r.mu.Lock()
			if r.final = err; err == nil {
				r.updates = append(r.updates, Stamped{u, time.Now()})
			}
			r.mu.Unlock()
		}
	})
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	synctest.Wait()
	return r
}

// Updates returns all the updates so far.
func (r *Recorder) Updates() []Stamped {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.updates)
}

// Last returns the latest update, and ends the test if there is none.
func (r *Recorder) Last(t *testing.T) Stamped {
	t.Helper()
	updates := r.Updates()
	if len(updates) == 0 {
		t.Fatalf("no update; the final error is %v", r.Final())
	}
	return updates[len(updates)-1]
}

// Final returns the error that ended the watch, if one has.
func (r *Recorder) Final() error {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.final
}

// History lists every change so far, as "+Code", "~Code" or "-Code".
func (r *Recorder) History() []string {
	var history []string
	for _, u := range r.Updates() {
		add := func(sign string, events []imds.Event) {
			for _, e := range events {
				history = append(history, sign+e.Code)
			}
		}
		add("+", u.Added)
		add("~", u.Changed)
		add("-", u.Removed)
	}
	return history
}

// AwaitAdded waits for limit, and returns the first event that was added in that
// time, with how long it took. It ends the test if there was none.
func (r *Recorder) AwaitAdded(t *testing.T, limit time.Duration, cause func()) (imds.Event, time.Duration) {
	t.Helper()
	before, start := len(r.Updates()), time.Now()
	cause()
	time.Sleep(limit)
	for _, u := range r.Updates()[before:] {
		if len(u.Added) > 0 {
			return u.Added[0], u.At.Sub(start)
		}
	}
	t.Fatalf("no event was added within %v; the history is %v", limit, r.History())
	return imds.Event{}, 0
}
