package imds

import (
	"errors"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/flight"
	"github.com/cloudmeta/cloudmeta/imds/internal/pace"
	"github.com/cloudmeta/cloudmeta/imds/internal/transport"
	"github.com/cloudmeta/cloudmeta/retry"
)

// Package retry runs a request's attempts: it retries one that fails, and hedges one
// that is slow. This file is what the client tells it: which failures are worth
// another attempt, and when to put one off so as not to make an overload worse.

const (
	// maxHoldOff is the most that one request's Retry-After may delay another request,
	// a preemption poll, or detection.
	maxHoldOff = 2 * time.Second
	// recoveryInterval is how often a silent service is asked again when the budget
	// is empty, so that its recovery is noticed.
	recoveryInterval = 2 * time.Second
)

// retryable reports whether another attempt could get a better answer.
func retryable(err error) bool {
	sameNextTime := errors.Is(err, transport.ErrTooLarge) || errors.Is(err, errRedirect)
	return (errors.Is(err, ErrUnavailable) || errors.Is(err, ErrMalformed)) && !sameNextTime
}

// markForRetry tells the retry loop whether to try again after e, and how soon.
func (f *fetch) markForRetry(e *Error) error {
	class := f.conn.class
	switch limit := class.policy.MaxAttempts; {
	case f.conn.retryNoIdentity && errors.Is(e, ErrNoIdentity):
		return e
	case !retryable(e):
		return retry.Permanent(e)
	case f.replaced.Load() && limit > 0 && e.Attempts >= limit: // retry.Do does not count the request from Instead.
		return retry.Permanent(e)
	case e.RetryAfter <= 0:
		return e
	case f.conn.isTokenRequest():
		// Reads and polls share this token request, and a poll may not wait out a long
		// Retry-After. So the error is returned, and each retries on its own schedule.
		return retry.Permanent(e)
	case class.pollInterval > 0, f.conn.op == opDetect: // No poll can start until detection has ended.
		return retry.After(e, min(e.RetryAfter, max(maxHoldOff, class.pollInterval)))
	case class.obeysBreaker && errors.Is(e, ErrThrottled):
		f.rememberThrottling(e)
	}
	return retry.After(e, e.RetryAfter)
}

func (f *fetch) onRetry(err error, idle time.Duration) {
	f.tracker.update(func(r *flight.RequestState) { r.Cause, r.NextAttemptAt = err, time.Now().Add(idle) })
	if hook := f.conn.class.policy.OnRetry; hook != nil {
		f.conn.runHook(func() { hook(err, idle) })
	}
}

// postpone returns how much longer a retry or a hedge must wait.
func (f *fetch) postpone(hedge bool) time.Duration {
	var interval time.Duration // Only a watch's polls have a minimum gap between their retries.
	if f.conn.op == opWatch {
		interval = f.conn.class.pollInterval
	}
	if !hedge {
		return f.untilMayRepeat(pace.Jitter(interval))
	}
	if wait := f.untilOverdue(); wait > 0 {
		return wait
	}
	f.tracker.update(func(r *flight.RequestState) { r.Overdue = true })
	return f.untilMayRepeat(max(interval, recoveryInterval))
}

// untilMayRepeat returns the time until the request may be sent again. Doing so
// before the interval has passed costs one unit of the client's budget.
func (f *fetch) untilMayRepeat(interval time.Duration) time.Duration {
	r := f.tracker.state()
	wait := interval - time.Since(r.LastSent)
	switch {
	case wait <= 0, f.conn.isTokenRequest():
		return 0
	case errors.Is(r.Cause, ErrThrottled):
		return wait
	case f.conn.client.budget.Spend(f.conn.class.isFrequentPoll()):
		return 0
	}
	return wait
}
