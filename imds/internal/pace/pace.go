// Package pace keeps a client under a service's rate limit.
//
// It counts requests in a sliding window, as the limits are stated. A token
// bucket lets its burst and its refill through in the same window, so it must
// either exceed such a limit or give up the burst that a program's first
// reads need.
package pace

import (
	"context"
	"slices"
	"sync"
	"time"
)

// A Class says whose request it is.
type Class int

// The classes of request.
const (
	Call Class = iota // may not use the room kept for polls
	Poll
	Urgent // a call that goes before the others
)

const (
	// throttledFor is how long after a 429 an optional limit is taken to be on.
	throttledFor = 5 * time.Minute
	firstHold    = 2 * time.Second
	longestHold  = 16 * time.Second
)

// Config describes a limit.
type Config struct {
	Requests int
	Per      time.Duration
	Reserve  int  // of Requests, how many only polls may use
	Optional bool // the limit applies only once Throttled has been called
}

// A Pacer is safe for concurrent use. A nil Pacer never waits.
type Pacer struct {
	window   time.Duration
	total    int
	share    [2]int // for Call and Poll
	optional bool
	turn     [3]chan struct{} // by Class: held by the head of the queue

	mu        sync.Mutex
	all       []time.Time    // the latest sends, oldest first
	sent      [2][]time.Time // the same for Call and Poll
	throttled time.Time
	hold      time.Duration
}

// New returns a Pacer, or nil if c sets no limit.
func New(c Config) *Pacer {
	if c.Requests <= 0 || c.Per <= 0 {
		return nil
	}
	return &Pacer{
		// The service times arrivals, which can lie closer together than sends.
		window:   c.Per + c.Per/20,
		total:    c.Requests,
		share:    [2]int{Call: max(c.Requests-c.Reserve, 1), Poll: max(c.Requests-1, 1)},
		optional: c.Optional,
		turn:     [3]chan struct{}{make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)},
	}
}

// Allow counts a request and reports true if it may go now.
func (p *Pacer) Allow(class Class) bool {
	return p == nil || len(p.turn[class]) == 0 && p.take(class) <= 0
}

// Wait counts a request once its turn has come. It calls sleeping before each
// sleep, with the time at which it will end.
func (p *Pacer) Wait(ctx context.Context, class Class, sleeping func(until time.Time)) error {
	select {
	case p.turn[class] <- struct{}{}:
		defer func() { <-p.turn[class] }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for {
		wait := p.take(class)
		if wait <= 0 {
			return nil
		}
		sleeping(time.Now().Add(wait))
		if err := Sleep(ctx, wait); err != nil {
			return err
		}
	}
}

// Answered notes whether the service throttled a request. That switches an
// optional limit on. Such limits count refused requests too, and may be
// stricter than Config says, so each 429 in a row holds requests for longer.
func (p *Pacer) Answered(throttled bool) {
	if p == nil || !p.optional {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !throttled:
		p.hold = 0
	case time.Since(p.throttled) >= p.hold: // requests sent together count once
		p.throttled, p.hold = time.Now(), min(max(2*p.hold, firstHold), longestHold)
	}
}

// Holding reports whether the last answer was a 429 that requests are held for.
func (p *Pacer) Holding() bool {
	if p == nil || !p.optional {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.hold > 0 && time.Since(p.throttled) < throttledFor
}

// take counts a request, or returns how long it must wait.
func (p *Pacer) take(class Class) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if class == Call && len(p.turn[Urgent]) > 0 {
		return p.window / 20
	}
	if class == Urgent {
		class = Call
	}
	now := time.Now()
	if !p.optional || now.Sub(p.throttled) < throttledFor {
		wait := max(p.untilRoom(p.all, p.total, now), p.untilRoom(p.sent[class], p.share[class], now))
		if class == Call {
			wait = max(wait, p.throttled.Add(p.hold).Sub(now))
		}
		if wait > 0 {
			return wait
		}
	}
	p.all = push(p.all, p.total, now)
	p.sent[class] = push(p.sent[class], p.share[class], now)
	return 0
}

func (p *Pacer) untilRoom(sent []time.Time, limit int, now time.Time) time.Duration {
	if len(sent) < limit {
		return 0
	}
	return sent[0].Add(p.window).Sub(now)
}

func push(sent []time.Time, limit int, now time.Time) []time.Time {
	if len(sent) == limit {
		sent = slices.Delete(sent, 0, 1)
	}
	return append(sent, now)
}

// Sleep waits for d, or returns the context's error if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return ctx.Err()
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err()
}
