// Package cache holds values that are served while a newer one is fetched in the
// background. It keeps the state; the caller decides what is fresh enough to use.
package cache

import (
	"sync"
	"sync/atomic"
	"time"
)

// An Entry is a cached value. It is never changed once it is stored.
type Entry[T any] struct {
	Value     T
	RefreshAt time.Time // when to look for a newer value
	Expires   time.Time // when the value stops being valid, if it does
}

// A Cell holds at most one entry, and the refresh that is meant to replace it.
// The zero value is empty and ready for concurrent use.
type Cell[T any] struct {
	entry atomic.Pointer[Entry[T]]

	mu      sync.Mutex
	refresh *Refresh // the latest one, running or not; Store clears it
}

// Load returns the entry, or nil.
func (c *Cell[T]) Load() *Entry[T] { return c.entry.Load() }

// Fresh returns the entry if it is not yet due for a refresh, and otherwise nil.
func (c *Cell[T]) Fresh() *Entry[T] {
	if e := c.Load(); e != nil && time.Until(e.RefreshAt) > 0 {
		return e
	}
	return nil
}

// Store replaces the entry, and forgets how earlier refreshes went.
func (c *Cell[T]) Store(e *Entry[T]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entry.Store(e)
	c.refresh = nil
}

// StoreIfEmpty stores e unless there is an entry, and reports whether it did.
func (c *Cell[T]) StoreIfEmpty(e *Entry[T]) bool { return c.entry.CompareAndSwap(nil, e) }

// Remove empties the cell if it still holds e. A newer entry is left alone.
func (c *Cell[T]) Remove(e *Entry[T]) { c.entry.CompareAndSwap(e, nil) }

// Refresh returns the refresh for a caller who is willing to wait for timeLimit.
// That is the latest one, if it is running or has asked for a pause. Otherwise it
// is a new one, and started is true: the caller must then do the work, store the
// result and call [Refresh.Finish].
func (c *Cell[T]) Refresh(timeLimit time.Duration) (r *Refresh, started bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.refresh != nil && c.refresh.join(timeLimit) {
		return c.refresh, false
	}
	r = &Refresh{Started: time.Now(), done: make(chan struct{}), state: RefreshState{TimeLimit: timeLimit}}
	if c.refresh != nil {
		r.PreviousErr = c.refresh.State().Err
	}
	c.refresh = r
	return r, true
}

// A Refresh is one effort to replace a cell's entry. The goroutine that does the
// work writes to it, while any number of callers read it and raise its time limit.
type Refresh struct {
	Started time.Time
	// PreviousErr is why the refresh before this one failed, if it did.
	PreviousErr error

	done chan struct{}

	mu         sync.Mutex
	state      RefreshState
	pauseUntil time.Time
}

// RefreshState is how far a refresh has got.
type RefreshState struct {
	TimeLimit time.Duration // the longest among the callers who asked for the refresh
	Finished  bool
	Err       error // its failure, final or so far
	Partial   any   // the part of the value that a failed refresh did get
}

// State returns a copy of the refresh's state.
func (r *Refresh) State() RefreshState {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state
}

// join reports whether the refresh still stands for new callers.
func (r *Refresh) join(timeLimit time.Duration) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state.TimeLimit = max(r.state.TimeLimit, timeLimit)
	return !r.state.Finished || time.Now().Before(r.pauseUntil)
}

// SetErr records what has gone wrong so far, while the work goes on.
func (r *Refresh) SetErr(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state.Err = err
}

// Finish ends the refresh. No new one starts until pause has passed.
func (r *Refresh) Finish(partial any, err error, pause time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state.Partial, r.state.Err, r.state.Finished = partial, err, true
	r.pauseUntil = time.Now().Add(pause)
	close(r.done)
}

// Done is closed by Finish.
func (r *Refresh) Done() <-chan struct{} { return r.done }
