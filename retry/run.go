package retry

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"
)

const (
	maxInFlight  = 3
	thirdAfter   = time.Second
	replaceAfter = 2 * time.Second
	secondLives  = 7 * time.Second
)

// A run is one call of Do. Its fields belong to Do's goroutine; hedged
// attempts read op and send on outcomes, and touch nothing else.
type run[T any] struct {
	ctx    context.Context
	policy Policy
	op     func(context.Context) (T, error)
	start  time.Time

	outcomes   chan outcome[T]
	live       []*attempt // oldest first; a replaced attempt is dropped at once
	unfinished int        // attempts whose outcome has not been received
	attempts   int
	last       error
	delays     backoff.BackOff
	retryAt    time.Time // set from a failure until the next attempt starts
}

type outcome[T any] struct {
	attempt  *attempt
	value    T
	err      error
	returned bool // false after a panic or runtime.Goexit
	panicked any
}

func (r *run[T]) do() (T, error) {
	var zero T
	r.outcomes = make(chan outcome[T], 1)
	r.live = make([]*attempt, 0, maxInFlight)
	defer r.join()

	r.launch()
	timer := time.NewTimer(r.untilNext())
	defer timer.Stop()
	for {
		select {
		case o := <-r.outcomes:
			if value, done, err := r.settle(o); done {
				return value, err
			}
		case <-timer.C:
			// An outcome that is ready goes before a new attempt.
			if len(r.outcomes) == 0 && r.ctx.Err() == nil && r.untilNext() <= 0 {
				r.launch()
			}
		case <-r.ctx.Done():
			if len(r.outcomes) == 0 {
				return zero, r.giveUp()
			}
		}
		timer.Reset(r.untilNext())
	}
}

func (r *run[T]) launch() {
	if len(r.live) == maxInFlight {
		victim := 2
		if r.live[1].age() >= secondLives {
			victim = 1
		}
		r.live[victim].cancel()
		r.live = slices.Delete(r.live, victim, victim+1)
	}
	a := &attempt{epoch: r.start}
	a.Context, a.cancel = context.WithCancel(r.ctx)
	a.sent.Store(int64(time.Since(r.start)))
	r.live = append(r.live, a)
	r.attempts++
	r.retryAt = time.Time{}

	if r.policy.Hedge <= 0 {
		value, err := r.op(a)
		r.unfinished++
		r.outcomes <- outcome[T]{attempt: a, value: value, err: err, returned: true}
		return
	}
	r.unfinished++
	go func() {
		o := outcome[T]{attempt: a}
		defer func() {
			o.panicked = recover()
			r.outcomes <- o
		}()
		o.value, o.err = r.op(a)
		o.returned = true
	}()
}

// untilNext is the time until another attempt is due.
func (r *run[T]) untilNext() time.Duration {
	const never = 24 * time.Hour // looked at again when it has passed
	switch {
	case r.spent():
		return never
	case !r.retryAt.IsZero():
		return time.Until(r.retryAt)
	case r.policy.Hedge <= 0:
		return never
	}
	gap := max(r.policy.Hedge, [...]time.Duration{0, 0, thirdAfter, replaceAfter}[len(r.live)])
	wait := time.Duration(0)
	for _, a := range r.live {
		wait = max(wait, gap-a.age())
	}
	return wait
}

func (r *run[T]) spent() bool {
	return r.policy.MaxAttempts > 0 && r.attempts >= r.policy.MaxAttempts
}

// settle takes in an attempt's outcome, and reports whether the run is over.
func (r *run[T]) settle(o outcome[T]) (_ T, done bool, _ error) {
	var zero T
	r.receive(o)
	o.attempt.cancel()
	if o.err == nil {
		return o.value, true, nil
	}
	i := slices.Index(r.live, o.attempt)
	if i < 0 {
		return zero, false, nil // replaced: the failure is of our own making
	}
	r.live = slices.Delete(r.live, i, i+1)

	v := &verdict{}
	err := o.err
	if errors.As(err, &v) && err == error(v) { //nolint:errorlint // only the outermost mark can be taken off
		err = v.err
	}
	if ctxErr := r.ctx.Err(); ctxErr != nil {
		if !errors.Is(err, ctxErr) {
			r.last = err
		}
		return zero, true, r.giveUp()
	}
	r.last = err
	if v.permanent {
		return zero, true, r.giveUp()
	}

	if r.delays == nil {
		r.delays = r.policy.delays()
	}
	if at := time.Now().Add(max(v.wait, r.delays.NextBackOff())); at.After(r.retryAt) {
		r.retryAt = at
	}
	var idle time.Duration
	if len(r.live) == 0 {
		deadline, ok := r.ctx.Deadline()
		if r.spent() || ok && !r.retryAt.Before(deadline) {
			return zero, true, r.giveUp()
		}
		idle = time.Until(r.retryAt)
	}
	if r.policy.OnRetry != nil {
		r.policy.OnRetry(err, idle)
	}
	return zero, false, nil
}

// receive counts an attempt as finished, and ends this goroutine the way the
// attempt's ended if it did not return.
func (r *run[T]) receive(o outcome[T]) {
	r.unfinished--
	if o.panicked != nil {
		panic(o.panicked)
	}
	if !o.returned {
		runtime.Goexit()
	}
}

func (r *run[T]) giveUp() error {
	return &Error{Attempts: r.attempts, Err: r.last, ContextErr: r.ctx.Err()}
}

func (r *run[T]) join() {
	for _, a := range r.live {
		a.cancel()
	}
	if r.unfinished > 0 {
		defer r.join() // the rest are joined even if this one panicked
		r.receive(<-r.outcomes)
	}
}
