package imds

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/flight"
)

// A call is a piece of a provider's work, which identical calls share.
type call struct {
	op   string
	arg  string // with op and lane, identifies the work
	lane *lane
	work func(context.Context, *Conn) (any, error)
	// onTrouble, if set, hears of each failure or silence while the work goes on.
	onTrouble func(*Error)
}

func (cl call) key() flight.Key { return flight.Key{Lane: cl.lane.name, Op: cl.op, Arg: cl.arg} }

// deadline is the end of a call's budget.
func (c *Client) deadline(ctx context.Context) time.Time {
	if deadline, ok := ctx.Deadline(); ok {
		return deadline
	}
	return time.Now().Add(c.timeout)
}

// do takes a call through the breaker to its flight, and waits until the
// deadline, if that is not zero. With an error, it may return a partial value.
func (c *Client) do(ctx context.Context, deadline time.Time, cl call) (any, error) {
	breaker, key, start := cl.lane.breaker, cl.key(), time.Now()
	if !cl.lane.gated || cl.lane.pacer.Holding() {
		breaker = nil // a pacer that holds requests back is doing its job already
	}
	ticket, cause := breaker.Admit(key)
	if cause != nil {
		e := c.fail(cl.op, cause)
		e.Err = fmt.Errorf("%w; last failure: %w", ErrCircuitOpen, e.Err)
		return nil, e
	}
	defer breaker.Done(key, ticket)

	f := c.join(ctx, cl)
	if f == nil {
		return nil, c.fail(cl.op, ErrClosed)
	}
	defer func() {
		// A caller with a deadline cannot afford to see the flight out.
		if f.Leave() && deadline.IsZero() {
			<-f.Done()
		}
	}()
	value, err := c.await(ctx, f, deadline, func(p flight.Progress) bool {
		if p.Cause != nil || p.Attempts > 1 {
			e := c.fail(cl.op, explain(p, nil))
			if !p.Paced {
				breaker.Failure(start, e)
			}
			if cl.onTrouble != nil {
				cl.onTrouble(e)
			}
		}
		return true
	})
	if err == nil {
		breaker.Success()
		return value, nil
	}
	e := c.fail(cl.op, err)
	// Time behind our own rate limit says nothing about the service.
	if p, _ := f.Progress(); retryable(e) && !errors.Is(e, context.Canceled) && !p.Paced {
		cause := *e
		cause.Err = notTheCallers(e.Err)
		breaker.Failure(start, &cause)
	}
	return value, e
}

// do is Client.do for a value of known type.
func do[T any](ctx context.Context, c *Client, cl call) (T, error) {
	return typed[T](c.do(ctx, c.deadline(ctx), cl))
}

func typed[T any](value any, err error) (T, error) {
	t, _ := value.(T)
	return t, err
}

// A job is a call's work, with the Conn that it will use.
type job struct {
	conn Conn
	work func(context.Context, *Conn) (any, error)
}

func (j *job) Run(ctx context.Context, f *flight.Flight) (any, error) {
	j.conn.flight = f
	return j.work(ctx, &j.conn)
}

// join returns nil if the client is closed.
func (c *Client) join(ctx context.Context, cl call) *flight.Flight {
	return c.group.Join(ctx, cl.key(), &job{Conn{client: c, op: cl.op, lane: cl.lane}, cl.work})
}

// await waits for a flight's result. It shows each step of progress to follow,
// which returns false to stop waiting.
func (c *Client) await(ctx context.Context, f *flight.Flight, deadline time.Time, follow func(flight.Progress) bool) (any, error) {
	var expired <-chan time.Time
	if own, ok := ctx.Deadline(); !deadline.IsZero() && (!ok || deadline.Before(own)) {
		timer := time.NewTimer(time.Until(deadline))
		defer timer.Stop()
		expired = timer.C
	}
	for {
		p, changed := f.Progress()
		if !follow(p) || !deadline.IsZero() && !p.Resume.Before(deadline) {
			return p.Partial, explain(p, nil)
		}
		var end error
		select {
		case <-changed:
			continue
		case <-f.Done():
			return c.result(f)
		case <-c.group.Closed():
			return nil, ErrClosed
		case <-expired:
			end = ErrTimeout
		case <-ctx.Done():
			end = contextCause(ctx.Err())
		}
		select {
		case <-f.Done(): // an answer at the last moment still counts
			return c.result(f)
		default:
			p, _ = f.Progress()
			return p.Partial, explain(p, end)
		}
	}
}

func (c *Client) result(f *flight.Flight) (any, error) {
	value, err := f.Result()
	switch {
	case err == nil:
		return value, nil
	case c.group.IsClosed():
		return nil, ErrClosed
	case value == nil:
		p, _ := f.Progress()
		value = p.Partial
	}
	e := asError(err)
	e.Err = notTheCallers(e.Err)
	return value, e
}

var errPaced = fmt.Errorf("%w: waiting to stay under the service's rate limit", ErrThrottled)

// explain says why work has no result yet. End is what ended the wait, or nil.
func explain(p flight.Progress, end error) *Error {
	e := &Error{Path: p.Path}
	switch {
	case p.Cause != nil:
		e = asError(p.Cause)
	case p.Paced:
		e.Err = errPaced
	case end == nil:
		e.Err = ErrTimeout
	}
	if e.Path == p.Path {
		e.Attempts = max(e.Attempts, p.Attempts)
	}
	if e.Err == nil {
		e.Err = end
	} else if end != nil {
		e.Err = also(e.Err, end)
	}
	return e
}

// transient reports whether err is a failure to get an answer, and not an answer.
// Most such are retryable.
func transient(err error) bool {
	return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrMalformed)
}

// follow waits for other shared work on behalf of conn's own flight, whose
// waiters then see that work's progress.
func (conn *Conn) follow(ctx context.Context, cl call) (any, error) {
	f := conn.client.join(ctx, cl)
	if f == nil {
		return nil, ErrClosed
	}
	defer func() {
		if f.Leave() {
			<-f.Done()
		}
	}()
	var passedOn error
	value, err := conn.client.await(ctx, f, time.Time{}, func(p flight.Progress) bool {
		if p.Path == "" {
			return true
		}
		conn.flight.Announce(func(outer *flight.Progress) {
			outer.Path, outer.Attempts, outer.Resume, outer.Paced = p.Path, p.Attempts, p.Resume, p.Paced
			if p.Cause != nil || outer.Cause == passedOn { //nolint:errorlint // identity is meant
				outer.Cause, passedOn = p.Cause, p.Cause
			}
		})
		// The token's lane retries without limit, so a caller's limit is kept here.
		failed := p.Cause != nil && p.Resume.After(time.Now())
		return !failed || !cl.lane.opening || conn.lane.policy.MaxAttempts == 0
	})
	if err == nil {
		conn.overcome(passedOn)
	}
	return value, err
}

// overcome withdraws a cause, unless another has taken its place.
func (conn *Conn) overcome(cause error) {
	if cause == nil {
		return
	}
	conn.flight.Record(func(p *flight.Progress) {
		if p.Cause == cause { //nolint:errorlint // identity is meant
			p.Cause, p.Resume = nil, time.Time{}
		}
	})
}

// suspect gives waiters a cause for work that is still going on.
func (conn *Conn) suspect(cause error) {
	e := asError(cause)
	conn.flight.Announce(func(p *flight.Progress) { p.Cause = e })
}
