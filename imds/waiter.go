package imds

import (
	"context"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/flight"
)

// A waiter is how one caller waits for a flight. The zero waiter waits for as long
// as its context lasts.
type waiter struct {
	// deadline, if set, returns when to give up.
	deadline func(flight.Progress) time.Time
	// onChange, if set, is told when a request meets trouble or has to wait.
	onChange func(flight.RequestState)
}

// newWaiter returns the waiter for a call of the user's that begins now.
func (c *Client) newWaiter(ctx context.Context) waiter {
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(c.options.Timeout)
	}
	return waiter{deadline: func(flight.Progress) time.Time { return deadline }}
}

// timeLeft returns how long a call may take.
func (c *Client) timeLeft(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return c.options.Timeout
}

// reporting returns a waiter that also passes each failure or silence to onTrouble.
func (w waiter) reporting(onTrouble func(error)) waiter {
	outer := w.onChange
	w.onChange = func(r flight.RequestState) {
		if outer != nil {
			outer(r)
		}
		if r.InTrouble() {
			onTrouble(waitError(r, nil))
		}
	}
	return w
}

// await waits until the flight ends or the waiter gives up. A waiter that gives up
// gets the flight's latest failure as the cause.
func (c *Client) await(ctx context.Context, w waiter, f *flight.Flight) (any, error) {
	for {
		p, changed := f.Progress()
		if w.onChange != nil {
			w.onChange(p.Request)
		}
		if ctx.Err() != nil {
			return p.Partial, waitError(p.Request, contextError(ctx))
		}
		var expired <-chan time.Time
		if w.deadline != nil {
			deadline := w.deadline(p)
			switch own, _ := ctx.Deadline(); {
			case !p.Request.NextAttemptAt.Before(deadline): // The next attempt would come too late.
				return p.Partial, waitError(p.Request, nil)
			case deadline.Equal(own): // The context ends then, so no timer is needed.
			case time.Until(deadline) <= 0:
				return p.Partial, waitError(p.Request, ErrTimeout)
			default:
				expired = time.After(time.Until(deadline))
			}
		}
		select {
		case <-f.Done():
			return c.resultOf(f)
		case <-c.flights.Closed():
			return nil, ErrClosed
		case <-changed:
		case <-expired:
		case <-ctx.Done():
		}
	}
}

func (c *Client) resultOf(f *flight.Flight) (any, error) {
	value, err := f.Result()
	switch {
	case err == nil:
		return value, nil
	case c.flights.IsClosed():
		return nil, ErrClosed
	case value == nil:
		p, _ := f.Progress()
		value = p.Partial
	}
	e := toError(err)
	e.Err = hideContextErr(e.Err)
	return value, e
}
