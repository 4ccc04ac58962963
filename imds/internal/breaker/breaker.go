// Package breaker stops new calls from waiting on a service that is down.
//
// It goes by time, not by counts: a thousand callers who fail in the same
// second say no more about the service than one does, and a silent service
// produces no failures to count. State advances when asked; there is no
// goroutine.
package breaker

import (
	"sync"
	"time"
)

// A Breaker is safe for concurrent use. A nil Breaker never opens.
// K tells one kind of call from another.
type Breaker[K comparable] struct {
	window   time.Duration
	onChange func(open bool, cause error)

	mu           sync.Mutex
	lastSuccess  time.Time
	lastFailure  time.Time
	failingSince time.Time // zero after a success
	cause        error     // not nil while open
	rested       time.Time // when the rest before the next trial began
	trialKey     K         // the call that last failed or was tried
	trialStart   time.Time // zero when no trial is under way
}

// New returns a breaker that opens after about window without a success.
// OnChange is called, with no lock held, when it opens or a success closes it.
func New[K comparable](window time.Duration, onChange func(open bool, cause error)) *Breaker[K] {
	return &Breaker[K]{window: window, onChange: onChange}
}

// Admit decides on a new call. It returns the last failure if the call must
// fail at once. Otherwise the call goes ahead, and passes the ticket to Done.
func (b *Breaker[K]) Admit(key K) (ticket time.Time, cause error) {
	if b == nil {
		return time.Time{}, nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.open() {
		return time.Time{}, nil
	}
	// Other calls get their turn before the one that just failed, so that one
	// broken path cannot keep the breaker open for all the rest.
	rest := b.window / 10
	if key == b.trialKey {
		rest *= 2
	}
	now := time.Now()
	trying := !b.trialStart.IsZero() && now.Sub(b.trialStart) < b.window
	if trying || now.Sub(b.rested) < rest {
		return time.Time{}, b.cause
	}
	b.trialKey, b.trialStart = key, now
	return now, nil
}

// Done ends an admitted call, whatever its outcome.
func (b *Breaker[K]) Done(key K, ticket time.Time) {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if ticket.Equal(b.trialStart) {
		b.trialStart = time.Time{}
		if b.cause != nil {
			b.trialKey, b.rested = key, time.Now()
		}
	}
}

// Success records a usable answer on any path.
func (b *Breaker[K]) Success() {
	if b == nil {
		return
	}
	b.mu.Lock()
	wasOpen := b.cause != nil
	b.lastSuccess, b.failingSince, b.trialStart, b.cause = time.Now(), time.Time{}, time.Time{}, nil
	b.mu.Unlock()
	if wasOpen {
		b.onChange(false, nil)
	}
}

// Failure records that a call has had no usable answer from since until now.
func (b *Breaker[K]) Failure(since time.Time, cause error) {
	if b == nil {
		return
	}
	b.mu.Lock()
	now, wasOpen := time.Now(), b.open()
	if since.Before(b.lastSuccess) {
		since = b.lastSuccess
	}
	// Two blips with a long gap between them are not one outage.
	if b.failingSince.IsZero() || since.Sub(b.lastFailure) > b.window/2 {
		b.failingSince = since
	}
	b.lastFailure = now
	// A call with a budget of one window gives up a pause short of it, and
	// must still be enough.
	opens := !wasOpen && now.Sub(b.failingSince) >= b.window*4/5
	if opens {
		b.rested = now
	}
	if opens || wasOpen {
		b.cause = cause
	}
	b.mu.Unlock()
	if opens {
		b.onChange(true, cause)
	}
}

// Err returns the last failure while the breaker is open, and otherwise nil.
func (b *Breaker[K]) Err() error {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.open() {
		return nil
	}
	return b.cause
}

// open also forgets an outage that nobody has confirmed for a while.
func (b *Breaker[K]) open() bool {
	if b.cause != nil && time.Since(b.lastFailure) > 3*b.window {
		b.cause, b.failingSince, b.trialStart = nil, time.Time{}, time.Time{}
	}
	return b.cause != nil
}
