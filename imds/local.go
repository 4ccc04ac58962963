package imds

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/cache"
	"github.com/cloudmeta/cloudmeta/retry"
)

// This file is for a provider that has a Local source, such as OpenStack's config
// drive, beside its service. It decides which of the two answers a read.

// raceLocalAndService asks the local source, and the service too if that fails or is
// slow. The first answer wins. If both fail, the error has both causes.
func (c *Client) raceLocalAndService(ctx context.Context, w waiter, s sources) (any, error) {
	// This is a hedged retry, whose first attempt is local and whose second is not.
	type result struct {
		value any
		err   error
	}
	var local, service result
	var triedLocal atomic.Bool
	policy := retry.Policy{MaxAttempts: 2, MinDelay: time.Nanosecond, Hedge: max(min(staleWait, c.timeLeft(ctx)/2), time.Nanosecond)}
	winner, err := retry.Do(ctx, policy, func(ctx context.Context) (result, error) {
		r, cl, w := &service, s.service, w
		if !triedLocal.Swap(true) {
			r, cl, w.onChange = &local, s.local, nil
		}
		r.value, r.err = c.do(ctx, w, cl)
		if errors.Is(r.err, ErrNotFound) && !retryable(r.err) && !s.notFoundIsFailure {
			return *r, nil
		}
		return *r, r.err
	})
	if err == nil {
		return winner.value, winner.err
	}
	// The service has no error if time ran out before its turn.
	return service.value, c.bothFailed(s.service.op, cmp.Or(service.err, contextError(ctx), ErrTimeout), local.err)
}

// fallBackToLocal is for a value that can change, when nothing is cached and the
// service has not answered within staleWait. Refresh is the call to the service.
func (c *Client) fallBackToLocal(ctx context.Context, w waiter, s sources, refresh *cache.Refresh, joined time.Time) (any, error) {
	// A refresh that began before this call has not had all of the caller's time.
	state := refresh.State()
	if !state.Finished || refresh.Started.Before(joined) || state.Err == nil {
		return c.askSources(ctx, w, s)
	}
	value, err := c.do(ctx, w, s.local)
	if err != nil {
		return state.Partial, c.bothFailed(s.service.op, state.Err, err)
	}
	return value, nil
}

// bothFailed returns the service's error, with the local source's as a second cause.
func (c *Client) bothFailed(op string, service, local error) error {
	e := c.wrapError(op, service)
	if local != nil && !errors.Is(e, ErrClosed) {
		second := toError(local)
		e.Err, e.Hint = joinCauses(e.Err, second.Err), cmp.Or(e.Hint, second.Hint)
	}
	return e
}

// serviceOrLocalCopy asks the service. If there is a local copy to fall back on, the
// service gets only a short time.
func (c *Client) serviceOrLocalCopy(ctx context.Context, s sources) (any, error) {
	if s.local.work == nil {
		return c.do(ctx, c.newWaiter(ctx), s.service)
	}
	short, cancel := context.WithTimeout(ctx, min(staleWait, c.timeLeft(ctx)/2))
	defer cancel()
	local, err := c.do(short, c.newWaiter(short), s.local)
	if err != nil {
		return c.do(ctx, c.newWaiter(ctx), s.service)
	}
	if value, err := c.do(short, c.newWaiter(short), s.service); err == nil {
		return value, nil
	}
	return local, c.checkUsable(ctx, s.service.op)
}
