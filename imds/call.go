package imds

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/guard"
	"github.com/cloudmeta/cloudmeta/retry"
)

// A Conn is a provider's link to its client during one call, and not a network
// connection. It is safe for concurrent use, and must not be kept after the call
// returns.
type Conn struct {
	client    *Client
	op        string
	progress  *progress
	noBreaker bool

	// These say how Fetch sends the call's requests.
	policy          retry.Policy
	limiter         *limiter
	urgent          bool       // they may use the part of the rate limit that is kept for polls
	pace            *pace      // set in a watch, whose retries wait for their feed's interval
	once            bool       // they are hedged but not retried, because an outer Fetch retries
	longPoll        bool       // the service holds them open
	tokenless       bool       // they ask for the session token, and so carry none
	nothing         doubt      // what to do about an answer of "nothing here"
	retryNoIdentity bool       // set for CredentialsOptions.WaitForIdentity
	userQuery       url.Values // set by Client.GetQuery
}

// Host returns the machine's root file system, which is nil for the real one.
// It reports false if the machine must not be searched, because the client has
// been pointed at another endpoint.
func (conn *Conn) Host() (root fs.FS, ok bool) {
	return conn.client.options.Host, conn.client.options.Endpoint == ""
}

// newConn returns the Conn for an ordinary read.
func (c *Client) newConn(op string) *Conn {
	return &Conn{client: c, op: op, progress: new(progress), policy: c.options.Retry, limiter: c.limiters.calls}
}

// newUrgentConn returns the Conn for a poll, or for what a poll needs. It ignores
// Options.Retry and Options.Rate, because nothing may slow a poll down.
func (c *Client) newUrgentConn(op string) *Conn {
	return &Conn{client: c, op: op, progress: new(progress), policy: retry.Policy{Hedge: c.provider.Hedge}, limiter: c.limiters.polls, urgent: true, noBreaker: true}
}

// asLongPoll makes conn send each request exactly once.
func (conn *Conn) asLongPoll() *Conn {
	conn.longPoll, conn.noBreaker, conn.nothing = true, true, believe
	conn.policy = retry.Policy{MaxAttempts: 1}
	return conn
}

// A readFunc is one of a provider's functions, or something that wraps one. The
// client treats them all alike, so it leaves out the type of their result.
type readFunc func(context.Context, *Conn) (any, error)

// checked returns a readFunc that passes each good result of read through check.
// A nil read stays nil.
func checked[T any](read func(context.Context, *Conn) (T, error), check func(T) (any, error)) readFunc {
	if read == nil {
		return nil
	}
	return func(ctx context.Context, conn *Conn) (any, error) {
		value, err := read(ctx, conn)
		if err != nil {
			return nil, err
		}
		return check(value)
	}
}

// call runs read for one of the user's calls, behind that call's circuit breaker.
// Arg tells it from others of the same op. There may be a partial value beside an error.
func (conn *Conn) call(ctx context.Context, arg string, read readFunc) (value any, err error) {
	c, key := conn.client, callKey{op: conn.op, arg: arg}
	if conn.noBreaker {
		value, err = conn.share(ctx, key, read)
	} else if err = c.breakers.refuse(key); err == nil {
		start := time.Now()
		value, err = conn.share(ctx, key, read)
		c.recordResult(ctx, key, start, err)
	}
	if err == nil {
		return value, nil
	}
	conn.progress.latest.Store(toError(err))
	return value, c.wrapError(conn.op, err)
}

// A callKey names the work that callers may share.
type callKey struct {
	op, arg         string
	urgent, watched bool // A poll must not wait for a call's rate limit, or for its retries.
}

// A flight is one run of work that identical calls share, as in singleflight. Unlike
// singleflight's, it has no deadline of its own: each caller leaves at theirs, and the
// last to leave cancels it.
type flight struct {
	cancel   context.CancelCauseFunc
	progress progress
	callers  int // guarded by Client.mu

	done  chan struct{}
	value any // value and err are written before done is closed
	err   error
}

// share joins the flight for key, or starts one that runs read, and waits until it
// or ctx ends. A caller who leaves early gets the flight's progress.
func (conn *Conn) share(ctx context.Context, key callKey, read readFunc) (any, error) {
	c, f := conn.client, conn.join(ctx, key, read)
	if f == nil {
		return nil, ErrClosed
	}
	defer conn.progress.waitingFor.CompareAndSwap(&f.progress, nil)
	select {
	case <-f.done:
		if f.err != nil && c.isClosed() {
			return nil, ErrClosed
		}
		return f.value, f.err
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	err := withCause(f.progress.failure(), contextError(ctx))
	if f.callers--; f.callers == 0 {
		if errors.Is(contextError(ctx), ErrTimeout) {
			f.cancel(errOwnTimeout)
		}
		c.endLocked(key, f)
	}
	return f.progress.partial.Load(), err
}

// join returns nil if the client is closed.
func (conn *Conn) join(ctx context.Context, key callKey, read readFunc) *flight {
	c, deadline := conn.client, conn.deadline(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.flights[key]
	if f == nil {
		f = &flight{done: make(chan struct{})}
		own := *conn
		own.progress = &f.progress
		if f.cancel = c.goLocked(ctx, func(ctx context.Context) { f.run(ctx, key, &own, read) }); f.cancel == nil {
			return nil
		}
		c.flights[key] = f
	}
	f.callers++
	conn.progress.waitingFor.Store(&f.progress)
	for p := &f.progress; p != nil && deadline.After(p.deadline); p = p.waitingFor.Load() {
		p.deadline = deadline
	}
	return f
}

func (f *flight) run(ctx context.Context, key callKey, conn *Conn, read readFunc) {
	defer func() {
		conn.client.mu.Lock()
		defer conn.client.mu.Unlock()
		conn.client.endLocked(key, f)
		close(f.done)
	}()
	f.err = guard.ErrPanic // This stays if read calls runtime.Goexit.
	if f.value, f.err = guard.Call(func() (any, error) { return read(ctx, conn) }); f.err != nil {
		e := toError(f.err)
		e.Err = hideContextErr(e.Err)
		f.value, f.err = f.progress.partial.Load(), e
	}
}

func (c *Client) endLocked(key callKey, f *flight) {
	if f.cancel(nil); c.flights[key] == f {
		delete(c.flights, key)
	}
}

// deadline returns when nobody will be waiting for conn's work any more, or zero.
func (conn *Conn) deadline(ctx context.Context) time.Time {
	if deadline, ok := ctx.Deadline(); ok {
		return deadline
	}
	conn.client.mu.Lock()
	defer conn.client.mu.Unlock()
	return conn.progress.deadline
}

// progress is what some unfinished work and those who wait for it know of each other.
type progress struct {
	deadline   time.Time                // of its most patient caller; guarded by Client.mu
	latest     atomic.Pointer[Error]    // a failure, until its request gets a final answer
	waitingFor atomic.Pointer[progress] // a flight that this work has joined, such as the token's
	partial    atomic.Value             // the part of the result that is known
}

// failure returns the work's latest failure, or nil.
func (p *progress) failure() error {
	if inner := p.waitingFor.Load(); inner != nil {
		if err := inner.failure(); err != nil {
			return err
		}
	}
	if e := p.latest.Load(); e != nil {
		return e
	}
	return nil
}

// errOwnTimeout is the cause of a context that one of the client's own limits has ended.
var errOwnTimeout = errors.New("the client's time limit has passed")

// contextError returns the error for work whose context has ended, or nil. It matches
// context.DeadlineExceeded only if the deadline was the caller's.
func contextError(ctx context.Context) error {
	switch err := ctx.Err(); {
	case err != nil && errors.Is(context.Cause(ctx), errOwnTimeout):
		return ErrTimeout
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w: %w", ErrTimeout, err)
	default:
		return err
	}
}

// sleep waits for d, or returns the context's error if that ends first.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
