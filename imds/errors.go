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
	// ErrNotDetected means that none of the candidate clouds was found. If the error
	// matches ErrUnavailable too, there may be one whose service is failing.
	ErrNotDetected error = &sentinel{"not_detected", "no supported cloud detected", nil}
	// ErrClosed means that the client was closed.
	ErrClosed error = &sentinel{"closed", "client closed", nil}
)

// A sentinel is one of the errors above. It matches its parent too.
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
	// A provider may have wrapped one Error in text of its own. That one prints its
	// details, so they are not printed twice.
	inner := new(Error)
	if !errors.As(e.Err, &inner) || inner == nil {
		inner = new(Error)
	}
	var b strings.Builder
	if call := strings.TrimSpace(string(e.Cloud) + " " + e.Op); call != "" {
		b.WriteString(call + ": ")
	}
	if e.Path != "" && e.Path != inner.Path {
		b.WriteString(printable(e.Path) + ": ")
	}
	fmt.Fprint(&b, e.Err)
	var details []string
	if e.Status != 0 && e.Status != inner.Status {
		details = append(details, fmt.Sprint("HTTP ", e.Status))
	}
	if e.Attempts > 1 && e.Attempts != inner.Attempts {
		details = append(details, fmt.Sprint(e.Attempts, " attempts"))
	}
	if details != nil {
		b.WriteString(" (" + strings.Join(details, ", ") + ")")
	}
	if e.Hint != "" && e.Hint != inner.Hint {
		b.WriteString("; hint: " + e.Hint)
	}
	return b.String()
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }
