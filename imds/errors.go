package imds

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Errors from a [Client] match these through [errors.Is]. They also match
// [errors.ErrUnsupported] when the cloud lacks the feature, and the context's
// error when the caller's own context ended.
var (
	// ErrNotFound means that the service answered, and the key is absent.
	ErrNotFound error = &sentinel{"not_found", "not found", nil}
	// ErrNoIdentity means that no role, managed identity or service account is
	// attached. It matches ErrNotFound too.
	ErrNoIdentity error = &sentinel{"no_identity", "no identity", ErrNotFound}
	// ErrDenied means that the service refused the request.
	ErrDenied error = &sentinel{"denied", "refused", nil}
	// ErrUnavailable means that no usable answer came. It says nothing about
	// the machine, and a later call may work.
	ErrUnavailable error = &sentinel{"unavailable", "service unavailable", nil}
	// ErrTimeout means that time ran out. It matches ErrUnavailable too.
	ErrTimeout error = &sentinel{"timeout", "no answer in time", ErrUnavailable}
	// ErrThrottled means that a rate limit was in the way. It matches
	// ErrUnavailable too.
	ErrThrottled error = &sentinel{"throttled", "throttled", ErrUnavailable}
	// ErrCircuitOpen means that the call was not tried, because the service has
	// been down. It matches ErrUnavailable and the last failure too.
	ErrCircuitOpen error = &sentinel{"circuit_open", "circuit breaker open", ErrUnavailable}
	// ErrMalformed means that an answer came and cannot be trusted.
	ErrMalformed error = &sentinel{"malformed", "malformed answer", nil}
	// ErrInvalid means that an argument, option or environment variable is wrong.
	ErrInvalid error = &sentinel{"invalid", "invalid argument", nil}
	// ErrDisabled means that configuration forbids any request.
	ErrDisabled error = &sentinel{"disabled", "disabled by configuration", nil}
	// ErrNotDetected means that none of the candidate clouds was found.
	ErrNotDetected error = &sentinel{"not_detected", "no supported cloud detected", nil}
	// ErrClosed means that the client was closed.
	ErrClosed error = &sentinel{"closed", "client closed", nil}
)

type sentinel struct {
	kind, text string
	parent     error
}

func (s *sentinel) Error() string { return s.text }
func (s *sentinel) Unwrap() error { return s.parent }

// ErrorKind returns one word for err's main cause, fit for a metric label:
// not_found, no_identity, denied, unavailable, timeout, throttled,
// circuit_open, malformed, invalid, disabled, not_detected, closed,
// unsupported, canceled or other. For nil it returns "".
func ErrorKind(err error) string {
	if err == nil {
		return ""
	}
	var s *sentinel
	switch {
	case errors.Is(err, context.Canceled):
		return "canceled"
	case errors.As(err, &s): // causes are listed with the main one first
		return s.kind
	case errors.Is(err, errors.ErrUnsupported):
		return "unsupported"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	}
	return "other"
}

// An Error describes a failed call. It holds no secret, and nothing of an
// answer but the service's own short message.
type Error struct {
	Cloud Cloud
	// Op is the call, in lower case: "instance", "user_data", "watch" and so on.
	Op string
	// Path is the request's path without its query, if a request is to blame.
	Path string
	// Status is the last HTTP status, or 0 if no answer came.
	Status int
	// Attempts is how often that request was sent.
	Attempts int
	// RetryAfter is how long the service wants to be left alone, if it said.
	RetryAfter time.Duration
	// Hint is the usual fix, if there is one.
	Hint string
	// Err is the cause.
	Err error
}

func (e *Error) Error() string {
	var b strings.Builder
	for _, part := range [...]string{strings.TrimSpace(string(e.Cloud) + " " + e.Op), printable(e.Path)} {
		if part != "" {
			b.WriteString(part + ": ")
		}
	}
	fmt.Fprint(&b, e.Err)
	var details []string
	if e.Status != 0 {
		details = append(details, fmt.Sprint("HTTP ", e.Status))
	}
	if e.Attempts > 1 {
		details = append(details, fmt.Sprint(e.Attempts, " attempts"))
	}
	if details != nil {
		b.WriteString(" (" + strings.Join(details, ", ") + ")")
	}
	if e.Hint != "" {
		b.WriteString("; hint: " + e.Hint)
	}
	return b.String()
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// asError returns err as an Error that the caller may edit.
func asError(err error) *Error {
	if e, ok := err.(*Error); ok { //nolint:errorlint // looking deeper would drop what wraps it
		clone := *e
		return &clone
	}
	e := &Error{Err: err}
	if inner := (*Error)(nil); errors.As(err, &inner) {
		// Take over the inner error's details, and say them only once.
		*e = *inner
		e.Err = reworded{strings.Replace(err.Error(), inner.Error(), fmt.Sprint(inner.Err), 1), err}
	}
	return e
}

type reworded struct {
	text string
	err  error
}

func (r reworded) Error() string { return r.text }
func (r reworded) Unwrap() error { return r.err }

// also adds a second cause, keeping the message on one line.
func also(err, second error) error { return fmt.Errorf("%w; %w", err, second) }

// notTheCallers keeps an inner time-out, such as a dialer's, from being taken
// for the end of the caller's own context.
func notTheCallers(err error) error {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return withoutContext{err}
	}
	return err
}

type withoutContext struct{ err error }

func (w withoutContext) Error() string      { return w.err.Error() }
func (w withoutContext) As(target any) bool { return errors.As(w.err, target) }
func (w withoutContext) Is(target error) bool {
	return target != context.DeadlineExceeded && target != context.Canceled && errors.Is(w.err, target)
}

// contextCause is the cause for a call whose context ended with err.
func contextCause(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", ErrTimeout, err)
	}
	return err
}

func overLimit(limit int, what string) error {
	return fmt.Errorf("%w: over the limit of %d %s", ErrMalformed, limit, what)
}
