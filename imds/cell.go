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
	renewal *renewal // the latest, running or not
	err     *Error   // why the value has not been renewed; nil if nothing has failed
}

type renewal struct {
	started time.Time
	done    chan struct{}
	again   time.Time // zero while it runs; then when the next may start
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
	cl.err = nil
}

// refresh runs a call, which stores its own result, in the background. It starts
// none while one is running, or for pause after one has failed.
func (cl *cell[T]) refresh(ctx context.Context, c *Client, renew call, pause time.Duration) *renewal {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	now := time.Now()
	if r := cl.renewal; r != nil && (r.again.IsZero() || now.Before(r.again)) {
		return r
	}
	r, old, wasFailing := &renewal{started: now, done: make(chan struct{})}, cl.held.Load(), cl.err != nil
	renew.onTrouble = func(e *Error) {
		cl.mu.Lock()
		defer cl.mu.Unlock()
		if h := cl.held.Load(); h == old || h != nil && !time.Now().Before(h.refreshAt) {
			cl.err = e
		}
	}
	ctx = context.WithoutCancel(ctx)
	started := c.group.Go(func(context.Context) {
		_, err := c.do(ctx, now.Add(c.timeout), renew)
		again := time.Now()
		if err != nil && !errors.Is(err, ErrClosed) {
			e := asError(err)
			renew.onTrouble(e)
			if pause > 0 {
				again = again.Add(max(pause, min(e.RetryAfter, time.Minute)))
			}
			if !wasFailing {
				c.log(ctx, slog.LevelWarn, "refresh failed", e)
			}
		}
		cl.mu.Lock()
		r.again = again
		if err == nil {
			cl.err = nil
		}
		cl.mu.Unlock()
		close(r.done)
	})
	if !started {
		close(r.done)
	}
	cl.renewal = r
	return r
}

// failure returns why the value has not been renewed, if that is known.
func (cl *cell[T]) failure() error {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.err == nil {
		return nil
	}
	return cl.err
}

// wait gives the renewal its grace. It returns an error only if the call cannot
// go on.
func (r *renewal) wait(ctx context.Context, c *Client, deadline time.Time) error {
	timer := time.NewTimer(time.Until(graceEnd(r.started, deadline)))
	defer timer.Stop()
	select {
	case <-r.done:
	case <-timer.C:
	case <-ctx.Done():
	}
	return c.usable(ctx)
}
