package imds

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// grace is how long a caller waits for a better answer when one is at hand.
const grace = time.Second

// graceEnd is when to stop waiting for work that began at start. It leaves the
// caller at least half its time.
func graceEnd(start, deadline time.Time) time.Time {
	now := time.Now()
	return now.Add(min(start.Add(grace).Sub(now), deadline.Sub(now)/2))
}

// A held value is never changed once it is stored.
type held[T any] struct {
	value     T
	refreshAt time.Time
	expires   time.Time // of a token
}

// A cell holds one cached value, and the effort to renew it.
type cell[T any] struct {
	held atomic.Pointer[held[T]]

	mu      sync.Mutex
	renewal *renewal // the latest, running or not; nil once the value is replaced
}

type renewal struct {
	started time.Time
	done    chan struct{}
	err     atomic.Pointer[Error]

	// Written before done is closed.
	again   time.Time // when the next may start
	partial any
}

// fresh returns the value if it is within its lifetime, and otherwise nil.
func (cl *cell[T]) fresh() *held[T] {
	if h := cl.held.Load(); h != nil && time.Until(h.refreshAt) > 0 {
		return h
	}
	return nil
}

func (cl *cell[T]) store(h *held[T]) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	cl.held.Store(h)
	cl.renewal = nil
}

// refresh runs a call, which stores its own result, in the background. It starts
// none while one is running, or for pause after one has failed.
func (cl *cell[T]) refresh(ctx context.Context, c *Client, renew call, pause time.Duration) *renewal {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	now, previous := time.Now(), cl.renewal
	if previous != nil && (!previous.ended() || now.Before(previous.again)) {
		return previous
	}
	r := &renewal{started: now, done: make(chan struct{})}
	wasFailing := previous != nil && previous.failure() != nil
	if wasFailing && pause > 0 {
		r.err.Store(previous.err.Load()) // its callers do not wait for a newer cause
	}
	renew.onTrouble = r.err.Store
	ctx = context.WithoutCancel(ctx)
	started := c.group.Go(func(context.Context) {
		defer close(r.done)
		partial, err := c.do(ctx, now.Add(c.timeout), renew)
		if err == nil || errors.Is(err, ErrClosed) {
			r.err.Store(nil)
			return
		}
		e := asError(err)
		r.err.Store(e)
		r.partial = partial
		if pause > 0 {
			r.again = time.Now().Add(max(pause, min(e.RetryAfter, time.Minute)))
		}
		if !wasFailing {
			c.log(ctx, slog.LevelWarn, "refresh failed", e)
		}
	})
	if !started {
		close(r.done)
	}
	cl.renewal = r
	return r
}

func (r *renewal) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// failure returns what has gone wrong so far, if anything has.
func (r *renewal) failure() error {
	if e := r.err.Load(); e != nil {
		return asError(e)
	}
	return nil
}

// wait gives the renewal its grace. It returns an error only if the call cannot
// go on.
func (r *renewal) wait(ctx context.Context, c *Client, deadline time.Time) error {
	left := time.Until(graceEnd(r.started, deadline))
	if left <= 0 {
		return c.usable(ctx)
	}
	timer := time.NewTimer(left)
	defer timer.Stop()
	select {
	case <-r.done:
	case <-timer.C:
	case <-ctx.Done():
	}
	return c.usable(ctx)
}
