package retry

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// The limits on hedged attempts, which [Policy.Hedge] explains.
const (
	maxInFlight  = 3
	thirdAfter   = time.Second
	replaceAfter = 2 * time.Second
	secondMinAge = 7 * time.Second
)

// A run is one call of Do. Only Do's goroutine touches it; the attempts report
// through the outcomes channel.
type run[T any] struct {
	ctx      context.Context
	policy   Policy
	op       func(context.Context) (T, error)
	outcomes chan outcome[T]

	live           []*attempt // oldest first; a replaced attempt is dropped at once
	unfinished     int        // attempts whose outcome has not been received
	attempts       int
	replacedSecond int // how often the second oldest attempt has been replaced
	lastErr        error
	delays         backoff.BackOff
	retryAt        time.Time // set from a failure until the next attempt starts
	postponed      time.Time // Policy.Postpone is not asked again before this
}

// An outcome is how an attempt ended.
type outcome[T any] struct {
	attempt  *attempt
	value    T
	err      error
	returned bool // false after a panic or runtime.Goexit
	panicked any
}

func (r *run[T]) do() (T, error) {
	var zero T
	defer r.cancelAndJoin()
	r.launch()
	for {
		// An outcome that is ready goes before a new attempt or giving up.
		var due <-chan time.Time
		var ended <-chan struct{}
		if len(r.outcomes) == 0 {
			wait, more := r.untilNext()
			switch {
			case r.ctx.Err() != nil, len(r.live) == 0 && r.tooLate(time.Now().Add(wait)):
				return zero, r.giveUp()
			case more && wait <= 0:
				r.launchOrPostpone()
				continue
			case more:
				due = time.After(wait)
			}
			ended = r.ctx.Done()
		}
		select {
		case o := <-r.outcomes:
			if r.receive(o); o.err == nil {
				return o.value, nil
			}
			if !r.scheduleRetry(o) {
				return zero, r.giveUp()
			}
		case <-due:
		case <-ended:
		}
	}
}

// untilNext returns the time until another attempt is due, or false if none is.
func (r *run[T]) untilNext() (wait time.Duration, more bool) {
	wait = max(time.Until(r.postponed), 0)
	switch {
	case r.outOfAttempts():
		return 0, false
	case !r.retryAt.IsZero():
		return max(wait, time.Until(r.retryAt)), true
	case r.policy.Hedge <= 0:
		return 0, false
	}
	gap := r.policy.Hedge
	switch len(r.live) {
	case 2:
		gap = max(gap, thirdAfter)
	case 3:
		gap = max(gap, replaceAfter)
	}
	for _, a := range r.live {
		wait = max(wait, gap-a.age())
	}
	return wait, true
}

func (r *run[T]) outOfAttempts() bool {
	return r.policy.MaxAttempts > 0 && r.attempts >= r.policy.MaxAttempts
}

// tooLate reports whether an attempt at that time would start after the deadline.
func (r *run[T]) tooLate(start time.Time) bool {
	deadline, ok := r.ctx.Deadline()
	return ok && !start.Before(deadline)
}

func (r *run[T]) launchOrPostpone() {
	if r.policy.Postpone != nil {
		if wait := r.policy.Postpone(len(r.live) > 0); wait > 0 {
			r.postponed = time.Now().Add(wait)
			return
		}
	}
	r.launch()
}

// launch starts an attempt, in place of a running one if there are too many.
func (r *run[T]) launch() {
	if len(r.live) == maxInFlight {
		replaced := 2
		if r.live[1].age() >= secondMinAge<<(r.replacedSecond%3) {
			// The oldest may be dead and the peer slower than secondMinAge. So the second
			// gets that long, then twice and four times as long, and then starts over.
			replaced = 1
			r.replacedSecond++
		}
		r.live[replaced].cancel()
		r.live = slices.Delete(r.live, replaced, replaced+1)
	}
	a := newAttempt(r.ctx)
	r.live, r.retryAt = append(r.live, a), time.Time{}
	r.attempts++

	o := outcome[T]{attempt: a}
	if r.policy.Hedge <= 0 {
		o.value, o.err = r.op(a)
		o.returned = true
		r.outcomes <- o
	} else {
		go func() {
			defer func() {
				o.panicked = recover()
				r.outcomes <- o
			}()
			o.value, o.err = r.op(a)
			o.returned = true
		}()
	}
	r.unfinished++
}

// receive accounts for an outcome. If the attempt panicked or called
// runtime.Goexit, it ends this goroutine in the same way.
func (r *run[T]) receive(o outcome[T]) {
	r.unfinished--
	o.attempt.cancel()
	if o.panicked != nil {
		panic(o.panicked)
	}
	if !o.returned {
		runtime.Goexit()
	}
}

// scheduleRetry sets the time of the next attempt after a failure. It reports
// false if the run should end instead.
func (r *run[T]) scheduleRetry(o outcome[T]) bool {
	i := slices.Index(r.live, o.attempt)
	if i < 0 {
		return true // It failed because launch replaced it.
	}
	r.live = slices.Delete(r.live, i, i+1)

	mark, err := &marked{}, o.err
	if errors.As(err, &mark) && err == error(mark) { //nolint:errorlint // only the outermost mark can be taken off
		err = mark.err
	}
	ctxErr := r.ctx.Err()
	if ctxErr == nil || !errors.Is(err, ctxErr) {
		r.lastErr = err
	}
	if ctxErr != nil || mark.permanent {
		return false
	}

	if r.delays == nil {
		r.delays = r.policy.delays()
	}
	var delay time.Duration // Attempts that fail during one pause do not lengthen it.
	if r.retryAt.IsZero() {
		delay = r.delays.NextBackOff().Truncate(time.Microsecond) // A shorter one is not worth a timer.
	}
	if at := time.Now().Add(max(mark.wait, delay)); at.After(r.retryAt) {
		r.retryAt = at
	}
	r.postponed = time.Time{}
	var idle time.Duration
	if len(r.live) == 0 {
		if r.outOfAttempts() || r.tooLate(r.retryAt) {
			return false
		}
		idle = time.Until(r.retryAt)
	}
	if r.policy.OnRetry != nil {
		r.policy.OnRetry(err, idle)
	}
	return true
}

func (r *run[T]) giveUp() error {
	return &Error{Attempts: r.attempts, Err: r.lastErr, ContextErr: r.ctx.Err()}
}

// cancelAndJoin ends the attempts that are still running, and waits for them.
func (r *run[T]) cancelAndJoin() {
	// The end of the caller's context reaches them by itself. Cancelling them first
	// would make a deadline look like a cancellation.
	if r.ctx.Err() == nil {
		for _, a := range r.live {
			a.cancel()
		}
	}
	if r.unfinished > 0 {
		defer r.cancelAndJoin() // The rest are joined even if this one panicked.
		r.receive(<-r.outcomes)
	}
}
