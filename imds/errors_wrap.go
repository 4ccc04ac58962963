package imds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/cloudmeta/cloudmeta/imds/internal/flight"
	"github.com/cloudmeta/cloudmeta/imds/internal/transport"
)

// This file turns whatever went wrong into the *Error that callers see, and decides
// which errors are worth another attempt.

var errNoCause = fmt.Errorf("%w: the provider failed, and gave no cause", ErrMalformed)

// toError returns a new Error that describes err, which the caller may add to. It
// has the details of any Error in err, and always has a cause.
func toError(err error) *Error {
	var inner *Error
	if !errors.As(err, &inner) {
		return &Error{Err: err}
	}
	if inner == nil {
		return &Error{Err: errNoCause}
	}
	e := *inner
	switch {
	case e.Err == nil:
		e.Err = errNoCause
	case err != error(inner): //nolint:errorlint // It is wrapped, and the wrapping is kept.
		e.Err = err
	}
	return &e
}

// wrapError returns err as the error of one of the client's calls.
func (c *Client) wrapError(op string, err error) *Error {
	e := toError(err)
	e.Cloud, e.Op = c.provider.Cloud, op
	e.Hint = cmp.Or(c.endpointHint(e), e.Hint)
	return e
}

// endpointHint returns a hint if the likely cause of e is a path in the endpoint. A
// provider cannot see that path, and would blame a proxy or the machine's set-up.
func (c *Client) endpointHint(e *Error) string {
	refused := []int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed}
	if !slices.Contains(refused, e.Status) || c.transport == nil || c.transport.UnprovenPath() == "" {
		return ""
	}
	return fmt.Sprintf("the endpoint has the path %q, which is put before every request's own; leave it out, unless a proxy needs it", c.transport.UnprovenPath())
}

func (c *Client) unsupported(op string) error {
	if c.plan.Standalone {
		return c.wrapError(op, fmt.Errorf("%w: there is no machine's metadata service here, only %s", errors.ErrUnsupported, c.plan.Platform))
	}
	return c.wrapError(op, fmt.Errorf("%w: this cloud's metadata has no such thing", errors.ErrUnsupported))
}

func overLimit(limit int, what string) error {
	return fmt.Errorf("%w: over the limit of %d %s", ErrMalformed, limit, what)
}

// retryable reports whether another attempt could get a better answer.
func retryable(err error) bool {
	sameNextTime := errors.Is(err, transport.ErrTooLarge) || errors.Is(err, errRedirect)
	return (errors.Is(err, ErrUnavailable) || errors.Is(err, ErrMalformed)) && !sameNextTime
}

// joinCauses adds a second cause, which may be nil, and keeps the message on one line.
func joinCauses(main, second error) error {
	if second == nil {
		return main
	}
	return fmt.Errorf("%w; %w", main, second)
}

// errWaitersTimedOut is why a flight is cancelled when its last waiter has run out
// of time, as opposed to having changed its mind.
var errWaitersTimedOut = errors.New("every caller has run out of time")

// contextError returns the error for work whose context has ended, or nil.
func contextError(ctx context.Context) error {
	switch err := ctx.Err(); {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w: %w", ErrTimeout, err)
	case errors.Is(context.Cause(ctx), errWaitersTimedOut):
		return ErrTimeout
	default:
		return err
	}
}

// hideContextErr keeps the end of an inner context, such as a dialer's time-out,
// from being taken for the end of the caller's own.
func hideContextErr(err error) error {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return withoutContextErr{err}
	}
	return err
}

// withoutContextErr matches all that its error does, except a context's errors.
type withoutContextErr struct{ err error }

func (w withoutContextErr) Error() string      { return w.err.Error() }
func (w withoutContextErr) As(target any) bool { return errors.As(w.err, target) }
func (w withoutContextErr) Is(target error) bool {
	return target != context.DeadlineExceeded && target != context.Canceled && errors.Is(w.err, target)
}

var errPaced = fmt.Errorf("%w: waiting to stay under the service's rate limit", ErrThrottled)

// explain says why a request has no answer yet. End is what ended the wait, or nil.
func explain(r flight.Request, end error) *Error {
	e := &Error{Path: r.Path, Err: end}
	switch {
	case r.Cause != nil:
		e = toError(r.Cause)
		e.Err = joinCauses(e.Err, end)
	case r.Paced:
		e.Err = joinCauses(errPaced, end)
	case end == nil:
		e.Err = ErrTimeout
	}
	e.Attempts = max(e.Attempts, r.Attempts)
	return e
}
