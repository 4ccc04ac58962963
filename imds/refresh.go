package imds

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/cache"
	"github.com/cloudmeta/cloudmeta/imds/internal/flight"
)

// staleWait is how long a caller waits for a better answer when it already has one.
const staleWait = time.Second

var errSlowRefresh = fmt.Errorf("%w: the refresh is still under way", ErrTimeout)

// A refreshable is a cache cell of any type.
type refreshable interface {
	Refresh(timeLimit time.Duration) (*cache.Refresh, bool)
}

// A refreshFunc gets a new value for a cell, and stores it. With an error, it may
// return a partial value.
type refreshFunc func(context.Context, waiter) (any, error)

// asRefresh is for a call whose work stores its own result.
func (c *Client) asRefresh(cl call) refreshFunc {
	return func(ctx context.Context, w waiter) (any, error) { return c.do(ctx, w, cl) }
}

// refreshInBackground returns the cell's refresh. It starts one unless one is
// running, or failed less than pause ago.
func (c *Client) refreshInBackground(ctx context.Context, cell refreshable, pause time.Duration, refresh refreshFunc) *cache.Refresh {
	r, started := cell.Refresh(max(c.timeLeft(ctx), c.options.Timeout))
	if !started {
		return r
	}
	ctx = context.WithoutCancel(ctx)
	w := waiter{deadline: func(p flight.Progress) time.Time { return c.refreshDeadline(r, p) }}.reporting(r.SetErr)
	running := c.flights.Go(func(context.Context) {
		partial, err := refresh(ctx, w)
		if err == nil || errors.Is(err, ErrClosed) {
			r.Finish(nil, nil, 0)
			return
		}
		if pause > 0 {
			pause = max(pause, min(toError(err).RetryAfter, time.Minute))
		}
		r.Finish(partial, err, pause)
		if r.PreviousErr == nil {
			c.log(ctx, slog.LevelWarn, "refresh failed", err)
		}
	})
	if !running {
		r.Finish(nil, nil, 0)
	}
	return r
}

// refreshDeadline gives each reply as long as the most patient caller would have
// waited, so that a slow service is reached however many requests the value takes.
//
// A failing service gets only Options.Timeout, since the next call tries again.
// So does a request that cannot be hedged, which would block every later refresh
// for as long as it hung.
func (c *Client) refreshDeadline(r *cache.Refresh, p flight.Progress) time.Time {
	since := r.Started
	if p.LastAnswer.After(since) {
		since = p.LastAnswer
	}
	if policy := c.options.Retry; p.Request.Cause != nil || policy.MaxAttempts > 0 || policy.Hedge < 0 {
		return since.Add(c.options.Timeout)
	}
	return since.Add(r.State().TimeLimit)
}

// awaitRefresh waits until the refresh ends or has run for limit, but never for
// more than half of the caller's time.
func (c *Client) awaitRefresh(ctx context.Context, r *cache.Refresh, limit time.Duration) {
	if wait := min(limit-time.Since(r.Started), c.timeLeft(ctx)/2); wait > 0 {
		select {
		case <-r.Done():
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}
