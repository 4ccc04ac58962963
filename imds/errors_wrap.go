package imds

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/cloudmeta/cloudmeta/imds/internal/flight"
)

// This file turns whatever went wrong into the *Error that callers see.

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

// joinCauses adds a second cause, which may be nil, and keeps the message on one line.
func joinCauses(main, second error) error {
	if second == nil {
		return main
	}
	return fmt.Errorf("%w; %w", main, second)
}

var errPaced = fmt.Errorf("%w: waiting to stay under the service's rate limit", ErrThrottled)

// waitError says why a request has no answer yet. End is what ended the wait, or nil.
func waitError(r flight.RequestState, end error) *Error {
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
