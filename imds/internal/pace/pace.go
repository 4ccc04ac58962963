// Package pace limits what a client sends, so that it stays under the service's
// rate limit and does not make an overload worse.
package pace

import (
	"context"
	"slices"
	"sync"
	"time"
)

// A Priority says whose request it is.
type Priority int

// The priorities of requests.
const (
	Call   Priority = iota // may not use the room that is kept for polls
	Poll                   // an event poll, or what one needs
	Urgent                 // a call that goes before the other calls
)

const (
	// enforcedFor is how long after a 429 an optional limit is kept.
	enforcedFor = 5 * time.Minute
	// Under an optional limit, each 429 in a row doubles the pause for calls.
	firstBackoff = 2 * time.Second
	maxBackoff   = 16 * time.Second
)

// Config describes a rate limit.
type Config struct {
	Requests     int
	Per          time.Duration
	Reserve      int  // how many of Requests only polls may use
	OnlyAfter429 bool // the limit is optional: the service may not enforce it
}

// A Limiter keeps requests under a rate limit. It is safe for concurrent use, and
// a nil Limiter never waits.
//
// It counts requests in a sliding window, as the clouds state their limits. A token
// bucket lets its burst and its refill through in the same window, so it must
// either exceed such a limit or give up the burst that a program's first reads need.
type Limiter struct {
	window   time.Duration
	total    int
	share    [2]int // the most for Call and for Poll
	optional bool
	queue    [3]chan struct{} // by Priority: full while a request is waiting at its head

	mu          sync.Mutex
	all         []time.Time    // the latest sends, oldest first
	sent        [2][]time.Time // the same for Call and for Poll
	throttledAt time.Time
	backoff     time.Duration
}

// NewLimiter returns nil if c sets no limit.
func NewLimiter(c Config) *Limiter {
	if c.Requests <= 0 || c.Per <= 0 {
		return nil
	}
	return &Limiter{
		// The service times arrivals, which can lie closer together than sends.
		window:   c.Per + c.Per/20,
		total:    c.Requests,
		share:    [2]int{Call: max(c.Requests-c.Reserve, 1), Poll: max(c.Requests-1, 1)},
		optional: c.OnlyAfter429,
		queue:    [3]chan struct{}{make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)},
	}
}

// Wait returns when a request may be sent, and counts it. If the request has to
// wait, Wait first calls onWait with the earliest time at which it can go.
func (l *Limiter) Wait(ctx context.Context, p Priority, onWait func(until time.Time)) error {
	if l == nil || len(l.queue[p]) == 0 && l.take(p) <= 0 {
		return nil
	}
	onWait(time.Now())
	select {
	case l.queue[p] <- struct{}{}:
		defer func() { <-l.queue[p] }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for wait := l.take(p); wait > 0; wait = l.take(p) {
		onWait(time.Now().Add(wait))
		if err := Sleep(ctx, wait); err != nil {
			return err
		}
	}
	return nil
}

// Count counts requests that were sent to the service without Wait, at these times.
func (l *Limiter) Count(sent []time.Time) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, sent...)
	slices.SortFunc(l.all, time.Time.Compare)
	l.all = slices.Delete(l.all, 0, max(len(l.all)-l.total, 0))
}

// Answered notes whether the service throttled a request, which switches an
// optional limit on. Such limits count refused requests too, and may be stricter
// than Config says, so each 429 in a row holds calls back for longer.
func (l *Limiter) Answered(throttled bool) {
	if l == nil || !l.optional {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case !throttled:
		l.backoff = 0
	case time.Since(l.throttledAt) >= l.backoff: // Requests that were sent together count once.
		l.throttledAt, l.backoff = time.Now(), min(max(2*l.backoff, firstBackoff), maxBackoff)
	}
}

// BackingOff reports whether the last answer was a 429 that calls are held back for.
func (l *Limiter) BackingOff() bool {
	if l == nil || !l.optional {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.backoff > 0 && time.Since(l.throttledAt) < enforcedFor
}

// take counts a request, or returns how long it must wait.
func (l *Limiter) take(p Priority) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p == Call && len(l.queue[Urgent]) > 0 {
		return l.window / 20
	}
	if p == Urgent {
		p = Call
	}
	now := time.Now()
	if !l.optional || now.Sub(l.throttledAt) < enforcedFor {
		wait := max(l.untilRoom(l.all, l.total), l.untilRoom(l.sent[p], l.share[p]))
		if p == Call {
			wait = max(wait, l.throttledAt.Add(l.backoff).Sub(now))
		}
		if wait > 0 {
			return wait
		}
	}
	l.all = keepLast(l.all, l.total, now)
	l.sent[p] = keepLast(l.sent[p], l.share[p], now)
	return 0
}

func (l *Limiter) untilRoom(sent []time.Time, limit int) time.Duration {
	if len(sent) < limit {
		return 0
	}
	return time.Until(sent[0].Add(l.window))
}

// keepLast appends a value, and drops the oldest if there are more than n.
func keepLast[T any](values []T, n int, value T) []T {
	if len(values) == n {
		values = slices.Delete(values, 0, 1)
	}
	return append(values, value)
}

// Sleep waits for d, or returns the context's error if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
