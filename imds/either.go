package imds

import (
	"context"
	"errors"
	"sync"
	"time"
)

// either asks the local source, and the service too if that fails or is slow.
// The first answer wins. If both fail, the error has both causes.
func (c *Client) either(ctx context.Context, deadline time.Time, local, service call) (any, error) {
	switch {
	case local.work == nil:
		return c.do(ctx, deadline, service)
	case service.work == nil:
		return c.do(ctx, deadline, local)
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	type result struct {
		local bool
		value any
		err   error
	}
	results, localEnded := make(chan result, 2), make(chan struct{})
	running.Go(func() {
		value, err := c.do(ctx, deadline, local)
		results <- result{true, value, err}
	})
	running.Go(func() {
		timer := time.NewTimer(time.Until(graceEnd(time.Now(), deadline)))
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-localEnded:
		case <-ctx.Done():
			results <- result{err: c.fail(service.op, contextCause(ctx.Err()))}
			return
		}
		value, err := c.do(ctx, deadline, service)
		results <- result{false, value, err}
	})

	var fromLocal, fromService result
	for range 2 {
		r := <-results
		if r.err == nil || errors.Is(r.err, ErrNotFound) && !transient(r.err) {
			return r.value, r.err
		}
		if r.local {
			fromLocal = r
			close(localEnded)
		} else {
			fromService = r
		}
	}
	return fromService.value, bothFailed(fromService.err, fromLocal.err)
}

func bothFailed(service, local error) error {
	e, second := asError(service), asError(local)
	if !errors.Is(e, ErrClosed) {
		e.Err = also(e.Err, second.Err)
	}
	if e.Hint == "" {
		e.Hint = second.Hint
	}
	return e
}

// eitherCall wraps either for a refresh, which takes one call.
func (c *Client) eitherCall(local, service call) call {
	return call{op: service.op, arg: "either", lane: &c.lanes.local, work: func(ctx context.Context, conn *Conn) (any, error) {
		service.onTrouble = func(e *Error) { conn.suspect(e) }
		return c.either(ctx, time.Now().Add(c.timeout), local, service)
	}}
}
