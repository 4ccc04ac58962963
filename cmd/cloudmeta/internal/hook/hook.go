// Package hook runs a program once for each event that calls for it.
package hook

import (
	"context"
	"sync"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

const (
	firstPause   = 2 * time.Second
	longestPause = 30 * time.Second
	// maxRunning keeps a service that lists a thousand events from starting as
	// many processes.
	maxRunning = 8
)

// A Runner acts on this machine's disruptive events as they fall due. Events are
// handled side by side, so that a slow drain for a reboot does not hold up the
// one for a preemption.
type Runner struct {
	// Within is how long before an event Act is called.
	Within time.Duration
	// Act handles an event. After an error it is called again, for as long as the
	// event is pending.
	Act func(context.Context, imds.Event) error
	// Done is called after each call of Act. If that failed, pause is the time until
	// the next.
	Done func(e imds.Event, err error, pause time.Duration)

	wg      sync.WaitGroup
	mu      sync.Mutex
	jobs    map[key]*job // for the events that are pending
	running map[key]bool // Act is under way, even if the event has since gone
}

// A key identifies an event.
type key struct{ feed, id string }

// A job is the outcome so far of acting on one event.
type job struct {
	succeeded bool
	pause     time.Duration // the latest backoff
	retryAt   time.Time
}

// Update starts what is due, and does not wait for it. It must be called every
// second or so while events are pending, since nothing starts in between.
func (r *Runner) Update(ctx context.Context, u imds.Update) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.jobs == nil {
		r.jobs, r.running = make(map[key]*job), make(map[key]bool)
	}
	// Some clouds use an ID again, so an event that comes back is a new one.
	for _, e := range u.Removed {
		delete(r.jobs, key{e.Feed, e.ID})
	}
	for _, e := range u.Pending {
		k := key{e.Feed, e.ID}
		if e.Foreign || !e.Kind.Disruptive() || !e.Due(r.Within) || r.running[k] || len(r.running) >= maxRunning {
			continue
		}
		j := r.jobs[k]
		if j == nil {
			j = new(job)
			r.jobs[k] = j
		}
		if !j.succeeded && !time.Now().Before(j.retryAt) {
			r.running[k] = true
			r.wg.Go(func() { r.run(ctx, e, j) })
		}
	}
}

func (r *Runner) run(ctx context.Context, e imds.Event, j *job) {
	err := r.Act(ctx, e)
	r.mu.Lock()
	delete(r.running, key{e.Feed, e.ID})
	pause := min(max(2*j.pause, firstPause), longestPause)
	*j = job{succeeded: err == nil, pause: pause, retryAt: time.Now().Add(pause)}
	r.mu.Unlock()
	r.Done(e, err, pause)
}

// Wait returns when no call of Act is under way.
func (r *Runner) Wait() { r.wg.Wait() }
