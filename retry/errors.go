package retry

import (
	"fmt"
	"time"
)

// An Error tells why [Do] gave up. It matches both Err and ContextErr.
type Error struct {
	// Attempts is how many attempts were started.
	Attempts int
	// Err is the last failure that the operation met by itself. It is nil if
	// every attempt was cut short by the context.
	Err error
	// ContextErr is the context's error, if the context ended. It is nil when
	// Do stopped early because the next attempt would have come too late.
	ContextErr error
}

func (e *Error) Error() string {
	switch {
	case e.Err == nil:
		return fmt.Sprint(e.ContextErr)
	case e.ContextErr != nil:
		return fmt.Sprintf("%v (last failure: %v)", e.ContextErr, e.Err)
	case e.Attempts > 1:
		return fmt.Sprintf("%v (%d attempts)", e.Err, e.Attempts)
	}
	return e.Err.Error()
}

// Unwrap returns whichever of Err and ContextErr are set.
func (e *Error) Unwrap() []error {
	var errs []error
	for _, err := range [...]error{e.Err, e.ContextErr} {
		if err != nil {
			errs = append(errs, err)
		}
	}
	return errs
}

// Permanent marks err as one that trying again cannot fix. Nil stays nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &marked{err: err, permanent: true}
}

// After marks err as worth another attempt, but no sooner than wait from now,
// as a Retry-After header asks. Nil stays nil.
func After(err error, wait time.Duration) error {
	if err == nil {
		return nil
	}
	return &marked{err: err, wait: wait}
}

// A marked error carries the instruction of Permanent or After.
type marked struct {
	err       error
	permanent bool
	wait      time.Duration
}

func (m *marked) Error() string { return m.err.Error() }
func (m *marked) Unwrap() error { return m.err }
