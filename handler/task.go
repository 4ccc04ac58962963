package handler

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"
)

// A task is work that runs beside the loop, and can be retried with backoff.
type task struct {
	cancel    context.CancelCauseFunc // nil unless it is running
	startedAt time.Time
	err       error         // of the latest attempt that has ended
	pause     time.Duration // the latest backoff
	retryAt   time.Time
}

func (t *task) running() bool { return t.cancel != nil }

func (t *task) stop(cause error) {
	if t.running() {
		t.cancel(cause)
	}
}

// ready reports whether the task is neither running nor backing off.
func (l *loop) ready(t *task) bool { return !t.running() && l.reached(t.retryAt) }

// start calls work on a new goroutine, and then done on the loop's.
func (l *loop) start(t *task, work func(context.Context) error, done func(error)) {
	ctx, cancel := context.WithCancelCause(l.ctx)
	t.cancel, t.startedAt = cancel, time.Now()
	finish := func(err error) {
		cancel(nil)
		if err == nil {
			*t = task{}
		} else {
			pause := min(max(2*t.pause, l.options.MinBackoff), l.options.MaxBackoff)
			*t = task{err: err, pause: pause, retryAt: time.Now().Add(pause)}
		}
		done(err)
	}

	// Waiting for the goroutine to begin keeps tasks in the order of their urgency.
	begun := make(chan struct{})
	l.tasks.Go(func() {
		err := errors.New("it called runtime.Goexit") // This stays if work never returns.
		defer func() {
			var stack []byte
			if p := recover(); p != nil {
				err, stack = fmt.Errorf("panic: %v", p), debug.Stack()
			}
			l.send(func() {
				if stack != nil {
					l.log(slog.LevelError, "recovered from a panic", "err", err, "stack", string(stack))
				}
				finish(err)
			})
		}()
		close(begun)
		err = work(ctx)
	})
	<-begun
}
