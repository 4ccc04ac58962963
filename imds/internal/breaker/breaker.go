// Package breaker is a circuit breaker: it stops new calls from waiting on a
// service that is down.
//
// It goes by time, not by counts. A thousand callers who fail in the same second
// say no more about the service than one does, and a silent service produces no
// failures to count. State advances when asked; there is no goroutine.
package breaker

import (
	"sync"
	"time"
)

// maxCalls bounds the failing calls that are remembered. With so many, the whole
// service counts as down.
const maxCalls = 256

// A Failure says that a call has had no usable answer from Since until now.
type Failure struct {
	Since time.Time
	Cause error
	// Path is the path that gave a bad answer. It is empty if no answer came.
	Path string
}

// A Breaker is safe for concurrent use. A nil Breaker never opens.
// K tells one kind of call from another.
type Breaker[K comparable] struct {
	window time.Duration

	mu          sync.Mutex
	lastSuccess time.Time
	outage      *outage[K] // nil after a success
}

// An outage is a run of failures with no success in between.
type outage[K comparable] struct {
	since, lastFailure time.Time
	badPaths           map[K]string // Failure.Path, for each call that has failed
	cause              error        // set once the breaker is open

	// While the breaker is open, one call at a time goes through as a trial.
	trialStart time.Time // zero when no trial is under way
	lastTried  K
	restSince  time.Time
}

// New returns a breaker that opens after about window without a success.
// With a negative window, it never opens.
func New[K comparable](window time.Duration) *Breaker[K] {
	if window < 0 {
		return nil
	}
	return &Breaker[K]{window: window}
}

// Admit decides on a new call. If the call must fail at once, it returns the last
// failure. Otherwise the call goes ahead, and calls done when it ends.
func (b *Breaker[K]) Admit(call K) (done func(), cause error) {
	if b == nil {
		return func() {}, nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if o := b.openOutageLocked(); o != nil && o.affects(call) {
		// Other calls get their turn before the one that has just failed, because
		// they are likelier to succeed.
		rest := b.window / 10
		if call == o.lastTried {
			rest *= 2
		}
		if now.Sub(o.trialStart) < b.window || now.Sub(o.restSince) < rest {
			return nil, o.cause
		}
		o.trialStart, o.lastTried = now, call
	}
	return func() { b.endTrial(call, now) }, nil
}

// endTrial is for a call that has ended without closing the breaker. The next
// trial waits a moment, unless another call is the trial now.
func (b *Breaker[K]) endTrial(call K, admitted time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if o := b.openOutageLocked(); o != nil && o.affects(call) && (o.trialStart.IsZero() || o.trialStart.Equal(admitted)) {
		o.trialStart, o.lastTried, o.restSince = time.Time{}, call, time.Now()
	}
}

// affects reports whether the outage is a reason to refuse the call. Bad answers
// from a single path show that the service is up, so they count only against the
// calls that got them.
func (o *outage[K]) affects(call K) bool {
	if _, failed := o.badPaths[call]; failed || len(o.badPaths) >= maxCalls {
		return true
	}
	onlyPath := ""
	for _, path := range o.badPaths {
		if path == "" || onlyPath != "" && path != onlyPath {
			return true
		}
		onlyPath = path
	}
	return false
}

// Success records a usable answer on any path, and reports whether that closed
// the breaker.
func (b *Breaker[K]) Success() (closed bool) {
	if b == nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	closed = b.outage != nil && b.outage.cause != nil
	b.lastSuccess, b.outage = time.Now(), nil
	return closed
}

// Failure records that a call is failing, and reports whether that opened the breaker.
func (b *Breaker[K]) Failure(call K, f Failure) (opened bool) {
	if b == nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now, wasOpen := time.Now(), b.openOutageLocked() != nil
	if f.Since.Before(b.lastSuccess) {
		f.Since = b.lastSuccess
	}
	// Two blips with a long gap between them are not one outage.
	if b.outage == nil || !wasOpen && f.Since.Sub(b.outage.lastFailure) > b.window/2 {
		b.outage = &outage[K]{since: f.Since, badPaths: make(map[K]string)}
	}
	o := b.outage
	o.lastFailure = now
	if len(o.badPaths) < maxCalls {
		o.badPaths[call] = f.Path
	}
	// A call whose timeout is one window gives up a little early, rather than sleep
	// past its deadline. Four fifths lets one such call open the breaker.
	if now.Sub(o.since) < b.window*4/5 {
		return false
	}
	o.cause = f.Cause
	if !wasOpen {
		o.lastTried, o.restSince = call, now
	}
	return !wasOpen
}

// Err returns the last failure while the breaker is open, and otherwise nil.
func (b *Breaker[K]) Err() error {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if o := b.openOutageLocked(); o != nil {
		return o.cause
	}
	return nil
}

// openOutageLocked returns the outage if the breaker is open. It forgets one that
// no call has confirmed for a while.
func (b *Breaker[K]) openOutageLocked() *outage[K] {
	if b.outage != nil && time.Since(b.outage.lastFailure) > 3*b.window {
		b.outage = nil
	}
	if b.outage == nil || b.outage.cause == nil {
		return nil
	}
	return b.outage
}
