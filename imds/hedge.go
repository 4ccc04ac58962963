package imds

import (
	"errors"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/flight"
	"github.com/cloudmeta/cloudmeta/imds/internal/pace"
)

// Package retry decides when a retry or a hedge is due, and how many attempts run at
// once. This file puts them off while they would make an overload worse.

const (
	// maxHedgeDelay is the longest delay before a hedge, however slow the service is.
	maxHedgeDelay = 8 * time.Second
	// recoveryInterval is how often a silent service is asked again when the budget
	// is empty, so that its recovery is noticed.
	recoveryInterval = 2 * time.Second
)

// postpone returns how much longer a retry or a hedge must wait. Repeating a request
// before its usual interval costs one unit of the client's budget.
func (f *fetch) postpone(hedge bool) time.Duration {
	c, class, r := f.conn.client, f.conn.class, f.tracker.request.State()
	var usual time.Duration // A caller who is waiting is retried as the policy says.
	if f.conn.op == opWatch {
		usual = class.pollInterval
	}
	if hedge {
		if wait := f.untilOverdue(r); wait > 0 {
			return wait
		}
		f.tracker.update(func(r *flight.Request) { r.Overdue = true })
		c.transport.CloseIdle() // If one kept connection has silently died, the others likely have too.
		usual = max(usual, recoveryInterval)
	} else {
		usual = pace.Jitter(usual)
	}
	wait := usual - time.Since(r.LastSent)
	if wait <= 0 || f.conn.isTokenRequest() || !errors.Is(r.Cause, ErrThrottled) && c.budget.Spend(class.isUrgentPoll()) {
		return 0
	}
	return wait
}

// untilOverdue returns how much longer the request can take and still be normal.
// A service that is slow for everyone gains nothing from second requests.
func (f *fetch) untilOverdue(r flight.Request) time.Duration {
	class := f.conn.class
	delay := max(class.policy.Hedge, min(2*f.conn.client.usualLatency(class), maxHedgeDelay))
	// While the call's other requests are being answered, this one may only be
	// queued behind them.
	p, _ := f.conn.flight.Progress()
	wait := delay - time.Since(p.LastAnswer)
	if f.inFlight.Load() == 1 {
		wait = max(wait, delay-time.Since(r.LastSent))
	}
	return wait
}
