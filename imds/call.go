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
	work  readFunc[any]
}

func (cl call) key() flight.Key { return flight.Key{Class: cl.class.name, Op: cl.op, Arg: cl.arg} }

// do takes a call through the circuit breaker to its flight, and waits for the
// result. With an error, it may return a partial value.
func (c *Client) do(ctx context.Context, w waiter, cl call) (any, error) {
	// Skip the breaker while the limiter backs off after a 429, which protects the service already.
	if cl.class.obeysBreaker && !cl.class.limiter.BackingOff() {
		done, cause := cl.class.breaker.Admit(cl.key())
		if cause != nil {
			e := c.wrapError(cl.op, cause)
			e.Err = fmt.Errorf("%w; last failure: %w", ErrCircuitOpen, e.Err)
			return nil, e
		}
		defer done()
	}
	value, err := c.joinFlight(ctx, w, cl, cl.key())
	if err != nil {
		return value, c.wrapError(cl.op, err)
	}
	return value, nil
}

// joinFlight joins the call's flight, or starts it, and waits for the result. BreakerKey is
// the call that the breaker holds responsible for the flight's failures.
func (c *Client) joinFlight(ctx context.Context, w waiter, cl call, breakerKey flight.Key) (_ any, err error) {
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
		// A waiter with no deadline, such as a poller, waits for the cancelled flight to
		// exit, so that no poll outlives its watch.
		if wasLast := f.Leave(reason); wasLast && w.deadline == nil {
			<-f.Done()
		}
	}()
	return c.await(ctx, w, f)
}

// doNested runs a call from inside another, as when a read needs the session
// token. The outer call's waiters see the inner call's trouble as their own. If
// giveUp is set, the wait ends as soon as it returns true.
func (conn *Conn) doNested(ctx context.Context, cl call, giveUp func(flight.RequestState) bool) (any, error) {
	t := conn.track()
	defer t.end(ctx)
	waitCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	var failure error
	value, err := conn.client.joinFlight(waitCtx, waiter{onChange: func(inner flight.RequestState) {
		inner.AnsweredAt = time.Time{} // A token, for one, does not show that reads work.
		t.update(func(r *flight.RequestState) { *r = inner })
		if giveUp != nil && failure == nil && giveUp(inner) {
			failure = waitError(inner, nil)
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
