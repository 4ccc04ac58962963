package main

import "time"

// A queue delivers values in order on its own goroutine, so that a slow receiver
// never delays the sender.
type queue[T any] struct {
	work chan func()
	to   func(T)
}

func newQueue[T any](size int, deliver func(T)) queue[T] {
	q := queue[T]{work: make(chan func(), size), to: deliver}
	go func() {
		for do := range q.work {
			do()
		}
	}()
	return q
}

// add reports whether there was room for the value.
func (q queue[T]) add(value T) bool {
	select {
	case q.work <- func() { q.to(value) }:
		return true
	default:
		return false
	}
}

// flush waits until what was added has been delivered, or until the deadline.
func (q queue[T]) flush(deadline time.Time) {
	done, timeUp := make(chan struct{}), time.After(time.Until(deadline))
	select {
	case q.work <- func() { close(done) }:
	case <-timeUp:
		return
	}
	select {
	case <-done:
	case <-timeUp:
	}
}
