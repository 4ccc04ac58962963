package configdrive

import (
	"context"
	"fmt"
	"io/fs"
	"reflect"
	"sync"
	"time"
)

const (
	maxAbandoned  = 4
	abandonedPoll = 50 * time.Millisecond
)

// A device identifies something that can block, across calls and Drives.
type device struct {
	host any // comparable; nil for this machine
	name string
}

func deviceOn(host fs.FS, name string) device {
	switch v := reflect.ValueOf(host); {
	case v.Comparable():
		return device{host, name}
	case v.Kind() == reflect.Map:
		return device{v.UnsafePointer(), name}
	default:
		return device{v.Type(), name}
	}
}

// abandoned counts, for each device, the operations that outlived their
// callers and are still running. It is global because a caller that retries
// Open or Find has no Drive to keep the count in. It is polled, and holds no
// channel, because one cannot be shared between testing/synctest bubbles.
var abandoned = ledger{counts: map[device]int{}}

type ledger struct {
	mu     sync.Mutex
	counts map[device]int
}

func (l *ledger) add(dev device, n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.counts[dev] += n; l.counts[dev] == 0 {
		delete(l.counts, dev)
	}
}

func (l *ledger) full(dev device) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.counts[dev] >= maxAbandoned
}

// admit waits until another operation may be started on dev.
func admit(ctx context.Context, dev device) error {
	for abandoned.full(dev) {
		select {
		case <-time.After(abandonedPoll):
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return noAnswer(ctx)
		}
	}
	return ctx.Err()
}

// await runs work in a goroutine and waits for it or for the end of ctx. A
// good result that comes too late goes to discard, if that is not nil.
func await[T any](ctx context.Context, dev device, work func() (T, error), discard func(T)) (T, error) {
	var (
		value T
		err   error
		done  = make(chan struct{}) // unbuffered, so that exactly one side owns value
		left  = make(chan struct{})
	)
	go func() {
		value, err = work()
		select {
		case done <- struct{}{}:
		case <-left:
			if err == nil && discard != nil {
				discard(value)
			}
			abandoned.add(dev, -1)
		}
	}()
	select {
	case <-done:
		return value, err
	case <-ctx.Done():
		abandoned.add(dev, 1)
		close(left)
		var zero T
		return zero, noAnswer(ctx)
	}
}

func noAnswer(ctx context.Context) error {
	return fmt.Errorf("no answer from the device: %w", ctx.Err())
}
