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
	// maxAbandoned is how many abandoned operations a device may have before new
	// ones have to wait.
	maxAbandoned = 4

	capacityPollInterval = 50 * time.Millisecond
)

// A device identifies a file or device whose reads can block. It is the same for
// every call and every Drive that uses that file.
type device struct {
	host any // comparable; nil for this machine
	name string
}

// deviceOn returns the device for a name on host. A device is a map key, so a host
// that is not comparable is identified by its address or, failing that, its type.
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
// Open or Find has no Drive to keep the count in. Waiters poll it, because a
// global channel could not be shared between testing/synctest bubbles.
var abandoned = deviceCounter{counts: map[device]int{}}

type deviceCounter struct {
	mu     sync.Mutex
	counts map[device]int
}

func (c *deviceCounter) add(dev device, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts[dev] += n; c.counts[dev] == 0 {
		delete(c.counts, dev)
	}
}

func (c *deviceCounter) atLimit(dev device) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts[dev] >= maxAbandoned
}

// waitForCapacity waits until dev has fewer than maxAbandoned abandoned operations.
func waitForCapacity(ctx context.Context, dev device) error {
	for abandoned.atLimit(dev) {
		select {
		case <-time.After(capacityPollInterval):
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return noAnswerError(ctx)
		}
	}
	return ctx.Err()
}

// await runs work in a goroutine and waits for it or for the end of ctx. If
// ctx ends first, the operation is abandoned: it keeps running, and if it later
// succeeds, its result is passed to discard, which may be nil.
func await[T any](ctx context.Context, dev device, work func() (T, error), discard func(T)) (T, error) {
	var (
		value      T
		err        error
		done       = make(chan struct{}) // unbuffered, so that exactly one side owns value
		callerGone = make(chan struct{})
	)
	go func() {
		value, err = work()
		select {
		case done <- struct{}{}:
		case <-callerGone:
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
		close(callerGone)
		var zero T
		return zero, noAnswerError(ctx)
	}
}

func noAnswerError(ctx context.Context) error {
	return fmt.Errorf("no answer from the device: %w", ctx.Err())
}
