package imds

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/flight"
)

// A call is a piece of a provider's work. Identical calls that overlap share one
// run of it, which is called a flight.
type call struct {
	op    string
	arg   string // with op and class, identifies the work
	class *requestClass
	work  func(context.Context, *Conn) (any, error)
}

func (cl call) key() flight.Key { return flight.Key{Class: cl.class.name, Op: cl.op, Arg: cl.arg} }

// asWork adapts one of a provider's functions, which may be nil, to call.work.
func asWork[T any](read func(context.Context, *Conn) (T, error)) func(context.Context, *Conn) (any, error) {
	if read == nil {
		return nil
	}
	return func(ctx context.Context, conn *Conn) (any, error) {
		value, err := read(ctx, conn)
		if err != nil {
			return nil, err
		}
		return value, nil
	}
}

// typed gives a call's result its type back.
func typed[T any](value any, err error) (T, error) {
	t, _ := value.(T)
	return t, err
}

// A waiter is how one caller waits for a flight. The zero waiter waits for as long
// as its context lasts.
type waiter struct {
	// deadline, if set, returns when to give up.
	deadline func(flight.Progress) time.Time
	// onChange, if set, is told when a request meets trouble or has to wait.
	onChange func(flight.Request)
}

// timeLeft returns how long a call may take.
func (c *Client) timeLeft(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return c.options.Timeout
}

// newWaiter returns the waiter for a call of the user's that begins now.
func (c *Client) newWaiter(ctx context.Context) waiter {
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(c.options.Timeout)
	}
	return waiter{deadline: func(flight.Progress) time.Time { return deadline }}
}

// reporting returns a waiter that also passes each failure or silence to onTrouble.
func (w waiter) reporting(onTrouble func(error)) waiter {
	outer := w.onChange
	w.onChange = func(r flight.Request) {
		if outer != nil {
			outer(r)
		}
		if r.InTrouble() {
			onTrouble(explain(r, nil))
		}
	}
	return w
}

// do takes a call through the circuit breaker to its flight, and waits for the
// result. With an error, it may return a partial value.
func (c *Client) do(ctx context.Context, w waiter, cl call) (any, error) {
	// A limiter that is backing off protects the service already.
	if cl.class.refusedWhenOpen && !cl.class.limiter.BackingOff() {
		done, cause := cl.class.breaker.Admit(cl.key())
		if cause != nil {
			e := c.wrapError(cl.op, cause)
			e.Err = fmt.Errorf("%w; last failure: %w", ErrCircuitOpen, e.Err)
			return nil, e
		}
		defer done()
	}
	value, err := c.share(ctx, w, cl, cl.key())
	if err != nil {
		return value, c.wrapError(cl.op, err)
	}
	return value, nil
}

// share joins the call's flight, or starts it, and waits for the result. BreakerKey is
// the call that the breaker holds responsible for the flight's failures.
func (c *Client) share(ctx context.Context, w waiter, cl call, breakerKey flight.Key) (_ any, err error) {
	f := c.flights.Join(ctx, cl.key(), func(ctx context.Context, f *flight.Flight) (any, error) {
		return cl.work(ctx, &Conn{client: c, op: cl.op, class: cl.class, breakerKey: breakerKey, flight: f})
	})
	if f == nil {
		return nil, ErrClosed
	}
	defer func() {
		var reason error
		if errors.Is(err, ErrTimeout) && !errors.Is(err, context.Canceled) {
			reason = errWaitersTimedOut
		}
		// The client's own goroutines wait for a cancelled flight to exit, so that
		// none outlives a watch. A caller with a deadline does not.
		if f.Leave(reason) && w.deadline == nil {
			<-f.Done()
		}
	}()
	return c.await(ctx, w, f)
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
			return p.Partial, explain(p.Request, contextError(ctx))
		}
		var expired <-chan time.Time
		if w.deadline != nil {
			deadline := w.deadline(p)
			switch own, _ := ctx.Deadline(); {
			case !p.Request.NextAttemptAt.Before(deadline): // The next attempt would come too late.
				return p.Partial, explain(p.Request, nil)
			case deadline.Equal(own): // The context ends then, so no timer is needed.
			case time.Until(deadline) <= 0:
				return p.Partial, explain(p.Request, ErrTimeout)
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

// awaitShared runs a call from inside another, as when a read needs the session
// token. The outer call's waiters see the inner call's trouble as their own. If
// giveUp is set, the wait ends as soon as it returns true.
func (conn *Conn) awaitShared(ctx context.Context, cl call, giveUp func(flight.Request) bool) (any, error) {
	t := conn.track()
	defer t.end(ctx)
	waitCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	var failure error
	value, err := conn.client.share(waitCtx, waiter{onChange: func(inner flight.Request) {
		inner.AnsweredAt = time.Time{} // A token, for one, does not show that reads work.
		t.update(func(r *flight.Request) { *r = inner })
		if giveUp != nil && failure == nil && giveUp(inner) {
			failure = explain(inner, nil)
			cancel()
		}
	}}, cl, conn.breakerKey)
	switch {
	case err == nil:
		conn.flight.NoteAnswer()
	case failure != nil:
		err = failure
	}
	return value, err
}

// withCheck passes the result of a provider's function, which may be nil, through check.
func withCheck[T, U any](read func(context.Context, *Conn) (T, error), check func(T) (U, error)) func(context.Context, *Conn) (U, error) {
	if read == nil {
		return nil
	}
	return func(ctx context.Context, conn *Conn) (checked U, _ error) {
		value, err := read(ctx, conn)
		if err != nil {
			return checked, err
		}
		return check(value)
	}
}
