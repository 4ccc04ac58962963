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

// A cachedValue is a value that the client keeps for a while, and serves past its
// lifetime while the service fails.
type cachedValue[T any] struct {
	client   *Client
	op       string
	lifetime time.Duration
	// freshness returns the Freshness that a value embeds.
	freshness func(*T) *Freshness
	// service and local read the value from each source. Either may be nil.
	service, local readFunc[T]
	// immutable is set if the value does not change, so that the local source is as
	// good as the service.
	immutable bool
	// optional is set if ErrNotFound is an answer, which evicts the cached value.
	optional bool

	cell cache.Cell[T]
}

// get returns a value that shares memory with the cache.
func (v *cachedValue[T]) get(ctx context.Context) (zero T, _ error) {
	var result CallResult
	ctx, end := v.client.traceCall(ctx, v.op)
	defer func() { end(result) }()
	if result.Err = v.client.checkUsable(ctx, v.op); result.Err != nil {
		return zero, result.Err
	}
	if e := v.cell.Fresh(); e != nil {
		result.Cached = true
		return e.Value, nil
	}
	value, err := v.getNewOrStale(ctx)
	result = CallResult{Stale: v.freshness(&value).Stale, Err: err}
	return value, err
}

// getNewOrStale asks for a new value. If there is a stale one to return in its place,
// it waits only for a moment, and the request goes on in the background.
func (v *cachedValue[T]) getNewOrStale(ctx context.Context) (zero T, _ error) {
	c := v.client
	start, w, s := time.Now(), c.newWaiter(ctx), v.sources()
	old, maxStale := v.cell.Load(), c.options.Cache.MaxStale
	canServeOld := old != nil && (maxStale == 0 || time.Since(old.RefreshAt) <= maxStale)
	hasStaleLocal := v.localIsStale() && s.local.work != nil
	if !canServeOld && !hasStaleLocal {
		// There is no stale value to return, so wait for a fresh one.
		return typed[T](c.askSources(ctx, w, s))
	}

	refresh := c.refreshInBackground(ctx, &v.cell, 0, func(ctx context.Context, w waiter) (any, error) {
		if hasStaleLocal {
			return c.do(ctx, w, s.service)
		}
		return c.askSources(ctx, w, s)
	})
	c.awaitRefresh(ctx, refresh, staleWait)
	if err := c.checkUsable(ctx, v.op); err != nil {
		return zero, err
	}
	// The new value may be from this refresh, or from one that ended just before it.
	if e := v.cell.Load(); e != nil && !v.freshness(&e.Value).Stale && (e != old || e == v.cell.Fresh()) {
		return e.Value, nil
	}
	why := c.wrapError(v.op, cmp.Or(refresh.State().Err, errSlowRefresh))
	switch {
	case v.optional && errors.Is(why, ErrNotFound):
		v.cell.Remove(old)
		return zero, why
	case canServeOld:
		return v.markStale(old.Value, why), nil
	}
	value, err := typed[T](c.fallBackToLocal(ctx, w, s, refresh, start))
	if v.freshness(&value).Stale {
		value = v.markStale(value, why)
	}
	return value, err
}

func (v *cachedValue[T]) markStale(value T, why error) T {
	f := v.freshness(&value)
	f.Stale, f.RefreshErr = true, why
	return value
}

// localIsStale reports whether a value from the local source may be out of date,
// because that was written when the machine was made.
func (v *cachedValue[T]) localIsStale() bool { return !v.immutable && v.service != nil }

// sources returns the calls that read the value and store it.
func (v *cachedValue[T]) sources() sources {
	local := v.local
	if v.localIsStale() && v.client.options.Cache.MaxStale < 0 {
		local = nil
	}
	return v.client.newSources(v.op, v.readAndStore(v.service, false), v.readAndStore(local, v.localIsStale()))
}

// readAndStore returns the work for a flight. The flight stores the value itself, so
// that this happens once, however many callers wait for it.
func (v *cachedValue[T]) readAndStore(read readFunc[T], stale bool) readFunc[any] {
	if read == nil {
		return nil
	}
	return func(ctx context.Context, conn *Conn) (any, error) {
		if e := v.cell.Fresh(); e != nil {
			return e.Value, nil // Another flight ended just before this one began.
		}
		value, err := read(ctx, conn)
		if err != nil {
			return nil, err
		}
		now := time.Now()
		*v.freshness(&value) = Freshness{FetchedAt: now, Stale: stale}
		if stale {
			v.cell.StoreIfEmpty(&cache.Entry[T]{Value: value, RefreshAt: now})
		} else {
			v.cell.Store(&cache.Entry[T]{Value: value, RefreshAt: now.Add(max(v.lifetime, 0))})
		}
		return value, nil
	}
}
