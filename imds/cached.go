package imds

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A value is a pointer to one of the types that embed Freshness.
type value[T any] interface {
	*T
	freshness() *Freshness
}

// A cachedRead is a read whose last good value outlasts a failure.
type cachedRead[T any, P value[T]] struct {
	op       string
	cell     *cell[T]
	lifetime time.Duration
	// Either may be nil.
	service, local func(context.Context, *Conn) (T, error)
	// fixed is set if the value does not change, so that the local source is as
	// good as the service.
	fixed bool
	// optional is set if ErrNotFound is news about the value, not a failure.
	optional bool
}

var errSlowRefresh = fmt.Errorf("%w: the refresh is still under way", ErrTimeout)

// get returns a value that shares memory with the cache.
func (r cachedRead[T, P]) get(ctx context.Context, c *Client) (T, error) {
	return tracedCached(ctx, c, r.op, func(ctx context.Context) (T, CallResult) {
		if h := r.cell.fresh(); h != nil {
			return h.value, CallResult{Cached: true}
		}
		value, err := r.renew(ctx, c)
		return value, CallResult{Stale: P(&value).freshness().Stale, Err: err}
	})
}

func (r cachedRead[T, P]) renew(ctx context.Context, c *Client) (T, error) {
	var zero T
	deadline := c.deadline(ctx)
	primary, standIn := r.calls(c)
	if primary.work == nil {
		return zero, c.unsupported(r.op)
	}
	before := r.cell.held.Load()
	limit := c.lifetimes.MaxStale
	usable := before != nil && (limit == 0 || time.Since(before.refreshAt) <= limit)
	if !usable && (r.fixed || standIn.work == nil) {
		return typed[T](c.either(ctx, deadline, standIn, primary)) // nothing worse to settle for
	}

	refresh := primary
	if r.fixed && standIn.work != nil {
		refresh = c.eitherCall(standIn, primary)
	}
	renewal := r.cell.refresh(ctx, c, refresh, 0)
	if err := renewal.wait(ctx, c, deadline); err != nil {
		return zero, c.fail(r.op, err)
	}
	// Another caller's refresh may have ended since this one found the value old.
	if h := r.cell.held.Load(); h != nil && !P(&h.value).freshness().Stale && (h != before || time.Until(h.refreshAt) > 0) {
		return h.value, nil
	}
	why := renewal.failure()
	if why == nil {
		why = c.fail(r.op, errSlowRefresh)
	}
	switch {
	case r.optional && errors.Is(why, ErrNotFound):
		r.cell.held.CompareAndSwap(before, nil)
		return zero, why
	case usable:
		return r.stale(before.value, why), nil
	}

	hasLonger := errors.Is(why, ErrUnavailable) && deadline.After(renewal.started.Add(c.timeout))
	if renewal.ended() && !hasLonger {
		value, err := typed[T](c.do(ctx, deadline, standIn))
		if err != nil {
			return typed[T](renewal.partial, bothFailed(why, err))
		}
		return r.stale(value, why), nil
	}
	value, err := typed[T](c.either(ctx, deadline, standIn, primary))
	if err == nil && P(&value).freshness().Stale {
		value = r.stale(value, why)
	}
	return value, err
}

func (cachedRead[T, P]) stale(value T, why error) T {
	f := P(&value).freshness()
	f.Stale, f.RefreshErr = true, why
	return value
}

// calls returns the call for the service, and the one for the local source if
// that may be used. Each stores what it reads.
func (r cachedRead[T, P]) calls(c *Client) (service, local call) {
	work := func(read func(context.Context, *Conn) (T, error), stale bool) func(context.Context, *Conn) (any, error) {
		if read == nil {
			return nil
		}
		return func(ctx context.Context, conn *Conn) (any, error) {
			if h := r.cell.fresh(); h != nil {
				return h.value, nil // a flight ended just before this one began
			}
			value, err := read(ctx, conn)
			if err != nil {
				return nil, err
			}
			now := time.Now()
			*P(&value).freshness() = Freshness{FetchedAt: now, Stale: stale}
			if stale {
				r.cell.held.CompareAndSwap(nil, &held[T]{value: value, refreshAt: now})
			} else {
				r.cell.store(&held[T]{value: value, refreshAt: now.Add(max(r.lifetime, 0))})
			}
			return value, nil
		}
	}
	service = call{op: r.op, lane: &c.lanes.metadata, work: work(r.service, false)}
	local = call{op: r.op, lane: &c.lanes.local}
	switch {
	case r.service == nil:
		local.work = work(r.local, false)
		return local, call{}
	case r.fixed || c.lifetimes.MaxStale >= 0:
		local.work = work(r.local, !r.fixed)
	}
	return service, local
}
