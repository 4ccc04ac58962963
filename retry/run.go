package retry

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
)

const (
	maxInFlight  = 3
	thirdAfter   = time.Second
	replaceAfter = 2 * time.Second
	secondLives  = 7 * time.Second
)

// A run is one call of Do.
//
// The first attempt runs on Do's goroutine, and usually that is all. If it fails,
// that goroutine goes on to supervise the rest. If it is slow, another goroutine
// does, and the first attempt reports to it like any other.
type run[T any] struct {
	ctx    context.Context
	policy Policy
	op     func(context.Context) (T, error)
	start  time.Time

	open     sync.Once // makes the channels, when there is need of them
	outcomes chan outcome[T]
	result   chan outcome[T] // from a supervisor on another goroutine

	// These belong to the supervisor.
	first      attempt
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

// report sends how f ends, however it does.
func report[T any](to chan<- outcome[T], a *attempt, f func() (T, error)) {
	o := outcome[T]{attempt: a}
	defer func() {
		o.panicked = recover()
		to <- o
	}()
	o.value, o.err = f()
	o.returned = true
}

// raise ends this goroutine as the other ended, if that did not return.
func (o outcome[T]) raise() {
	if o.panicked != nil {
		panic(o.panicked)
	}
	if !o.returned {
		runtime.Goexit()
	}
}

var errAbandoned = Permanent(errors.New("the first attempt did not return"))

func (r *run[T]) do() (T, error) {
	r.first.begin(r.ctx, r.start)
	defer r.first.cancel()
	var hedge *time.Timer
	if r.policy.Hedge > 0 {
		hedge = time.AfterFunc(r.policy.Hedge, func() {
			r.open.Do(r.makeChannels)
			report(r.result, nil, r.supervise)
		})
	}
	supervised := func() bool { return hedge != nil && !hedge.Stop() }

	o := outcome[T]{attempt: &r.first, err: errAbandoned, returned: true}
	returned := false
	defer func() {
		if !returned && supervised() {
			r.handOver(o) // leave no attempt running behind a panic
		}
	}()
	o.value, o.err = r.op(&r.first)
	returned = true

	switch {
	case supervised():
		o = r.handOver(o)
		o.raise()
		return o.value, o.err
	case o.err == nil:
		return o.value, nil
	}
	r.makeChannels()
	r.outcomes <- o
	return r.supervise()
}

func (r *run[T]) makeChannels() {
	r.outcomes, r.result = make(chan outcome[T], 1), make(chan outcome[T], 1)
}

// handOver gives the first attempt's outcome to the supervisor, and awaits the
// result.
func (r *run[T]) handOver(first outcome[T]) outcome[T] {
	r.open.Do(r.makeChannels)
	r.outcomes <- first
	return <-r.result
}

// supervise runs everything after the start of the first attempt.
func (r *run[T]) supervise() (T, error) {
	var zero T
	r.live, r.attempts, r.unfinished = []*attempt{&r.first}, 1, 1
	defer r.join()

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
	a := new(attempt)
	a.begin(r.ctx, time.Now())
	r.live = append(r.live, a)
	r.attempts++
	r.retryAt = time.Time{}

	if r.policy.Hedge > 0 {
		go report(r.outcomes, a, func() (T, error) { return r.op(a) })
	} else {
		value, err := r.op(a)
		r.outcomes <- outcome[T]{attempt: a, value: value, err: err, returned: true}
	}
	r.unfinished++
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

func (r *run[T]) receive(o outcome[T]) {
	r.unfinished--
	o.raise()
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
