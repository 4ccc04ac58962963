package imds

import (
	"context"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/flight"
	"github.com/cloudmeta/cloudmeta/imds/internal/pace"
	"github.com/cloudmeta/cloudmeta/retry"
)

// waitForRateLimit returns the context for the request, and a function to call when
// it has ended. A hedge would only lengthen the queue, so its clock stops meanwhile.
func (f *fetch) waitForRateLimit(ctx context.Context) (sendCtx context.Context, release func(), err error) {
	class := f.conn.class
	onWait := func(until time.Time) {
		// A request that has been sent before is waiting for the service, not for us.
		if f.tracker.state().Attempts == 0 {
			f.tracker.update(func(r *flight.RequestState) { r.Paced, r.NextAttemptAt = true, until })
		}
	}
	err = retry.PauseHedge(ctx, func() (err error) {
		if class.slots != nil {
			onWait(time.Now())
		}
		if sendCtx, release, err = class.slots.Acquire(ctx); err != nil {
			return err
		}
		if err = class.limiter.Wait(ctx, class.priority, onWait); err != nil {
			release()
		}
		return err
	})
	return sendCtx, release, err
}

// throttling is a 429 that asked for a pause.
type throttling struct {
	until time.Time
	cause *Error
}

func (f *fetch) rememberThrottling(e *Error) {
	f.conn.class.throttled.Store(&throttling{time.Now().Add(min(e.RetryAfter, maxHoldOff)), e})
}

// honorEarlierThrottling makes a new request keep to a Retry-After that an earlier
// one was given. Otherwise callers who give up at once and ask again would ignore it.
func (f *fetch) honorEarlierThrottling(ctx context.Context) error {
	t := f.conn.class.throttled.Load()
	if t == nil || time.Until(t.until) <= 0 || f.tracker.state().Attempts > 0 {
		return nil
	}
	f.tracker.update(func(r *flight.RequestState) { r.Cause, r.Paced, r.NextAttemptAt = t.cause, true, t.until })
	defer f.tracker.update(func(r *flight.RequestState) { r.Cause = nil })
	return retry.PauseHedge(ctx, func() error { return pace.Sleep(ctx, time.Until(t.until)) })
}
