package imds

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/cache"
)

// Freshness says how current a cached value is.
type Freshness struct {
	// FetchedAt is when the value was read from its source.
	FetchedAt time.Time
	// Stale is set when the value was due for renewal and that did not work, so
	// that this is the best one known.
	Stale bool
	// RefreshErr says why the value is stale.
	RefreshErr error
}

// A cachedRead is a read whose last good value is served while the service fails.
type cachedRead[T any] struct {
	op       string
	cell     *cache.Cell[T]
	lifetime time.Duration
	// freshness returns the Freshness that a value embeds.
	freshness func(*T) *Freshness
	// service and local read the value from each source. Either may be nil.
	service, local func(context.Context, *Conn) (T, error)
	// immutable is set if the value does not change, so that the local source is as
	// good as the service.
	immutable bool
	// optional is set if ErrNotFound is an answer, which evicts the cached value.
	optional bool
}

// get returns a value that shares memory with the cache.
func (r cachedRead[T]) get(ctx context.Context, c *Client) (T, error) {
	return tracedCached(ctx, c, r.op, func(ctx context.Context) (T, CallResult) {
		if e := r.cell.Fresh(); e != nil {
			return e.Value, CallResult{Cached: true}
		}
		value, err := r.getUncached(ctx, c)
		return value, CallResult{Stale: r.freshness(&value).Stale, Err: err}
	})
}

func (r cachedRead[T]) getUncached(ctx context.Context, c *Client) (T, error) {
	var zero T
	start, w, s := time.Now(), c.newWaiter(ctx), r.sources(c)
	old, maxStale := r.cell.Load(), c.options.Cache.MaxStale
	canServeOld := old != nil && (maxStale == 0 || time.Since(old.RefreshAt) <= maxStale)
	hasStaleLocal := r.localIsStale() && s.local.work != nil
	if !canServeOld && !hasStaleLocal {
		// There is no stale value to return, so wait for a fresh one.
		return typed[T](c.localOrService(ctx, w, s))
	}

	refresh := c.refreshInBackground(ctx, r.cell, 0, func(ctx context.Context, w waiter) (any, error) {
		if hasStaleLocal {
			return c.do(ctx, w, s.service)
		}
		return c.localOrService(ctx, w, s)
	})
	if err := c.awaitRefresh(ctx, refresh, staleWait); err != nil {
		return zero, c.wrapError(r.op, err)
	}
	// The new value may be from this refresh, or from one that ended just before it.
	if e := r.cell.Load(); e != nil && !r.freshness(&e.Value).Stale && (e != old || e == r.cell.Fresh()) {
		return e.Value, nil
	}
	why := c.wrapError(r.op, cmp.Or(refresh.Err(), errSlowRefresh))
	switch {
	case r.optional && errors.Is(why, ErrNotFound):
		r.cell.Remove(old)
		return zero, why
	case canServeOld:
		return r.markStale(old.Value, why), nil
	}
	value, err := typed[T](c.fallBackToLocal(ctx, w, s, refresh, start))
	if r.freshness(&value).Stale {
		value = r.markStale(value, why)
	}
	return value, err
}

func (r cachedRead[T]) markStale(value T, why error) T {
	f := r.freshness(&value)
	f.Stale, f.RefreshErr = true, why
	return value
}

// localIsStale reports whether a value from the local source may be out of date,
// because that was written when the machine was made.
func (r cachedRead[T]) localIsStale() bool { return !r.immutable && r.service != nil }

// sources returns the calls that read the value and store it.
func (r cachedRead[T]) sources(c *Client) sources {
	if r.localIsStale() && c.options.Cache.MaxStale < 0 {
		r.local = nil
	}
	return c.newSources(r.op, r.storing(r.service, false), r.storing(r.local, r.localIsStale()))
}

func (r cachedRead[T]) storing(read func(context.Context, *Conn) (T, error), stale bool) func(context.Context, *Conn) (any, error) {
	if read == nil {
		return nil
	}
	return func(ctx context.Context, conn *Conn) (any, error) {
		if e := r.cell.Fresh(); e != nil {
			return e.Value, nil // Another flight ended just before this one began.
		}
		value, err := read(ctx, conn)
		if err != nil {
			return nil, err
		}
		now := time.Now()
		*r.freshness(&value) = Freshness{FetchedAt: now, Stale: stale}
		if stale {
			r.cell.StoreIfEmpty(&cache.Entry[T]{Value: value, RefreshAt: now})
		} else {
			r.cell.Store(&cache.Entry[T]{Value: value, RefreshAt: now.Add(max(r.lifetime, 0))})
		}
		return value, nil
	}
}
