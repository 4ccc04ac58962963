package imds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/guard"
	"github.com/cloudmeta/cloudmeta/imds/internal/session"
	"github.com/cloudmeta/cloudmeta/imds/internal/transport"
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

	out := f.wireRequest(req, token)
	resp.Sent, resp.token = time.Now(), NewSecret(orZero(token).Value)
	for _, text := range c.transport.Secrets(req.Header) {
		resp.secrets = append(resp.secrets, NewSecret(text))
	}
	number := f.recordSent(req.Path, resp.Sent)
	if isHedge := f.inFlight.Add(1) > 1; isHedge {
		c.transport.CloseIdle() // If one kept connection has silently died, the others likely have too.
	}
	defer f.inFlight.Add(-1)

	watchedCtx, done := f.conn.silence.Watch(sendCtx)
	in, err := c.transport.Do(watchedCtx, out)
	done(in.Status != 0)
	resp.Status, resp.Header, resp.Body = in.Status, in.Header, in.Body
	if resp.Status == http.StatusForbidden {
		c.transport.CloseIdle() // A refusal can belong to the connection.
	}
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
		f.recordAnswer(resp, err)
		// What is noted may be sent again, and req may have a header that works only once.
		f.conn.addToHistory(f.request.Load(), resp, err)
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
		e.Path, e.Status, e.Attempts = req.Path, resp.Status, f.tracker.state().Attempts
		return nil, resp, e
	}
	return value, resp, nil
}

// wireRequest returns the request as it goes on the wire.
func (f *fetch) wireRequest(req *Request, token *session.Token) transport.Request {
	header := http.Header{"User-Agent": {"cloudmeta"}}
	maps.Copy(header, req.Header)
	if token != nil && token.Value != "" {
		header.Set(f.conn.client.provider.Session.Header, token.Value)
	}
	return transport.Request{
		Method: cmp.Or(req.Method, http.MethodGet), Path: req.Path, Query: req.encodeQuery(orZero(f.conn.userQuery)),
		Header: header, Body: req.Body, Once: req.once,
	}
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
