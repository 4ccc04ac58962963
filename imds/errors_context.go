package imds

import (
	"context"
	"errors"
	"fmt"
)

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
