package imds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/flight"
	"github.com/cloudmeta/cloudmeta/imds/internal/guard"
	"github.com/cloudmeta/cloudmeta/imds/internal/pace"
	"github.com/cloudmeta/cloudmeta/imds/internal/session"
	"github.com/cloudmeta/cloudmeta/imds/internal/transport"
	"github.com/cloudmeta/cloudmeta/retry"
)

// send makes one HTTP request when the rate limit allows, and judges the answer.
// The response is never nil, and its status is 0 if no answer came.
func (f *fetch) send(ctx context.Context, req *Request, token *session.Token) (any, *Response, error) {
	c, resp := f.conn.client, new(Response)
	sendCtx, release, err := f.waitForRateLimit(ctx)
	if err != nil {
		return nil, resp, err
	}
	defer release()

	out := transport.Request{
		Method: cmp.Or(req.Method, http.MethodGet), Path: req.Path, Query: req.encodeQuery(orZero(f.conn.userQuery)),
		Header: http.Header{"User-Agent": {"cloudmeta"}}, Body: req.Body, Once: req.once,
	}
	maps.Copy(out.Header, req.Header)
	for _, text := range c.transport.Secrets(req.Header) {
		resp.secrets = append(resp.secrets, NewSecret(text))
	}
	if token != nil && token.Value != "" {
		resp.token = NewSecret(token.Value)
		out.Header.Set(c.provider.Session.Header, token.Value)
	}
	resp.Sent = time.Now()
	var number int
	f.tracker.update(func(r *flight.Request) {
		number = r.Attempts + 1
		*r = flight.Request{Path: req.Path, Attempts: number, LastSent: resp.Sent, Overdue: r.Overdue, Cause: r.Cause}
	})
	f.inFlight.Add(1)
	defer f.inFlight.Add(-1)

	watchedCtx, done := f.conn.silence.Watch(sendCtx)
	in, err := c.transport.Do(watchedCtx, out)
	done(in.Status != 0)
	resp.Status, resp.Header, resp.Body = in.Status, in.Header, in.Body
	var value any
	challenged := err == nil && req.isChallenged(resp) // That is neither a success nor a failure.
	switch {
	case challenged:
	case err == nil:
		value, err = f.judge(req, resp)
	case ctx.Err() != nil:
		err = ctx.Err()
	case sendCtx.Err() != nil:
		err = ErrTimeout // Its slot was given to another request.
	default:
		err = transportError(err)
	}
	err = redactError(err, resp.secrets)

	if resp.Status != 0 && ctx.Err() == nil && !challenged {
		f.learnFrom(resp, err)
	}
	if err == nil && token != nil && token.Value == "" {
		c.noteTokenlessRead(ctx)
	}
	attempt := Attempt{
		Cloud: c.provider.Cloud, Op: f.conn.op, Method: out.Method, Path: out.Path,
		Number: number, Status: resp.Status, Duration: time.Since(resp.Sent), Err: err,
	}
	f.conn.traceAttempt(ctx, attempt, in.Endpoint)
	if err != nil {
		e := toError(err)
		e.Path, e.Status, e.Attempts = req.Path, resp.Status, f.tracker.request.State().Attempts
		return nil, resp, e
	}
	return value, resp, nil
}

// honorEarlierThrottling makes a new request keep to a Retry-After that an earlier
// one was given. Otherwise callers who give up at once and ask again would ignore it.
func (f *fetch) honorEarlierThrottling(ctx context.Context) error {
	t := f.conn.class.throttled.Load()
	if t == nil || time.Until(t.until) <= 0 || f.tracker.request.State().Attempts > 0 {
		return nil
	}
	f.tracker.update(func(r *flight.Request) { r.Cause, r.Paced, r.NextAttemptAt = t.cause, true, t.until })
	defer f.tracker.update(func(r *flight.Request) { r.Cause = nil })
	return retry.PauseHedge(ctx, func() error { return pace.Sleep(ctx, time.Until(t.until)) })
}

// waitForRateLimit returns the context for the request, and a function to call when
// it has ended. A hedge would only lengthen the queue, so its clock stops meanwhile.
func (f *fetch) waitForRateLimit(ctx context.Context) (sendCtx context.Context, release func(), err error) {
	class := f.conn.class
	onWait := func(until time.Time) {
		// A request that has been sent before is waiting for the service, not for us.
		if f.tracker.request.State().Attempts == 0 {
			f.tracker.update(func(r *flight.Request) { r.Paced, r.NextAttemptAt = true, until })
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

// transportError gives a kind to a failure to get a whole answer.
func transportError(err error) error {
	switch {
	case errors.Is(err, guard.ErrPanic):
		return err
	case errors.Is(err, transport.ErrForbiddenHost):
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	case errors.Is(err, transport.ErrTooLarge):
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, hideContextErr(err))
}

// judge returns the value in an answer, or what is wrong with it. It looks at the
// status first, so that an error's body is never taken for a value.
func (f *fetch) judge(req *Request, resp *Response) (value any, err error) {
	if req.Check != nil {
		err = req.Check(resp)
	}
	switch {
	case err != nil:
	case resp.Status == http.StatusNotFound && f.conn.isTokenRequest():
		err = resp.Fail(ErrDenied, "") // It says nothing about the key that the caller asked for.
	case resp.Status/100 != 2:
		err = resp.statusError()
	case !req.Raw && !req.AllowEmpty && len(resp.Body) == 0:
		err = fmt.Errorf("%w: an empty body", ErrMalformed)
	case !req.Raw && resp.isWebPage():
		err = &Error{Err: fmt.Errorf("%w: a web page", ErrMalformed), Hint: "a proxy or captive portal is answering in place of the metadata service"}
	default:
		value, err = f.parse(resp)
	}
	if err == nil {
		return value, nil
	}
	e := toError(err)
	if ErrorKind(e) == "other" {
		e.Err = fmt.Errorf("%w: %w", ErrMalformed, e.Err)
	}
	// A missing key is no failure, whoever reports it.
	failed := resp.Status >= http.StatusBadRequest && ErrorKind(e) != "not_found"
	if fromService := f.conn.client.provider.FromService; failed && fromService != nil && !fromService(resp) {
		e.Hint = blameProxy(e.Hint)
	}
	return nil, e
}

func blameProxy(usualHint string) string {
	const hint = "the answer does not look like the service's own, so a proxy or sidecar likely gave it"
	if usualHint == "" {
		return hint
	}
	return hint + "; if not, " + usualHint
}

// learnFrom updates what the client knows of the service after an HTTP answer.
func (f *fetch) learnFrom(resp *Response, err error) {
	c, class := f.conn.client, f.conn.class
	if class != c.classes.longPoll { // A long poll is slow on purpose.
		class.latency.Observe(time.Since(resp.Sent))
		c.latency.Observe(time.Since(resp.Sent))
	}
	class.limiter.Answered(resp.Status == http.StatusTooManyRequests)
	if resp.Status == http.StatusForbidden {
		c.transport.CloseIdle() // A refusal can belong to the connection.
	}
	if !retryable(err) {
		f.tracker.update(func(r *flight.Request) { r.AnsweredAt = time.Now() })
	}
	if err == nil || errors.Is(err, ErrNotFound) {
		c.budget.Earn()
		if date, ok := resp.date(); ok && class != c.classes.longPoll {
			c.clock.Observe(date, resp.Sent)
		}
	}
}
