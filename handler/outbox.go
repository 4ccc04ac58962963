package handler

import (
	"context"
	"log/slog"
	"time"
)

// An outbox delivers values to the user's code, in order, without ever making the
// sender wait. When it is full, the oldest value is dropped.
type outbox[T any] struct {
	queue chan T
	done  chan struct{}
}

func newOutbox[T any](size int, deliver func(T)) *outbox[T] {
	o := &outbox[T]{queue: make(chan T, size), done: make(chan struct{})}
	go func() {
		defer close(o.done)
		for value := range o.queue {
			// Each call has its own goroutine, so that not even runtime.Goexit ends this one.
			returned := make(chan struct{})
			go func() {
				defer close(returned)
				defer func() { _ = recover() }()
				deliver(value)
			}()
			<-returned
		}
	}()
	return o
}

// send must be called from one goroutine only.
func (o *outbox[T]) send(value T) {
	if len(o.queue) == cap(o.queue) {
		select {
		case <-o.queue:
		default:
		}
	}
	o.queue <- value
}

// close returns a channel that is closed once all that was sent has been delivered.
func (o *outbox[T]) close() <-chan struct{} {
	close(o.queue)
	return o.done
}

func newStatusOutbox(onStatus func(Status)) *outbox[Status] {
	return newOutbox(1, func(s Status) {
		if onStatus != nil {
			onStatus(s.clone())
		}
	})
}

func newLogOutbox(ctx context.Context, logger *slog.Logger) *outbox[slog.Record] {
	return newOutbox(256, func(r slog.Record) {
		if logger != nil && logger.Enabled(ctx, r.Level) {
			_ = logger.Handler().Handle(ctx, r)
		}
	})
}

func (l *loop) log(level slog.Level, message string, args ...any) {
	r := slog.NewRecord(time.Now(), level, message, 0)
	r.Add(args...)
	l.logs.send(r)
}
