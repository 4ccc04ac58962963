package pace

import (
	"context"
	"slices"
	"sync"
	"time"
)

// stuckAfter is how long every slot may be held before one is taken back.
const stuckAfter = 2 * time.Second

// Slots limits the requests in flight. Hung requests cannot block it for good: when
// all are stuck, the newest is cancelled to make room, and the older ones go on in
// case the service is only slow. A nil Slots has no limit.
type Slots struct {
	limit int
	queue chan struct{} // full while a request is waiting at the head of the queue
	freed chan struct{}

	mu   sync.Mutex
	held []*slot // oldest first
}

type slot struct {
	since  time.Time
	cancel context.CancelFunc
}

// NewSlots returns nil for no limit.
func NewSlots(limit int) *Slots {
	if limit <= 0 {
		return nil
	}
	return &Slots{limit: limit, queue: make(chan struct{}, 1), freed: make(chan struct{}, 1)}
}

// Acquire waits for a slot, which the caller must release. The returned context is
// for the request, and ends if the slot is taken back.
func (s *Slots) Acquire(ctx context.Context) (_ context.Context, release func(), _ error) {
	if s == nil {
		return ctx, func() {}, nil
	}
	select {
	case s.queue <- struct{}{}:
		defer func() { <-s.queue }()
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	ctx, cancel := context.WithCancel(ctx)
	own := &slot{cancel: cancel}
	for wait := s.take(own); wait > 0; wait = s.take(own) {
		select {
		case <-s.freed:
		case <-time.After(wait):
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
	return ctx, func() { s.release(own) }, nil
}

// take gives own a place, or returns when to look again.
func (s *Slots) take(own *slot) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.held) < s.limit {
		own.since, s.held = time.Now(), append(s.held, own)
		return 0
	}
	newest := s.held[len(s.held)-1]
	if wait := stuckAfter - time.Since(newest.since); wait > 0 {
		return wait
	}
	newest.cancel()
	return stuckAfter
}

func (s *Slots) release(own *slot) {
	own.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = slices.DeleteFunc(s.held, func(other *slot) bool { return other == own })
	select {
	case s.freed <- struct{}{}:
	default:
	}
}
