package pace

import (
	"context"
	"slices"
	"sync"
	"time"
)

// stuckAfter is how long every slot may be held before one is taken back.
const stuckAfter = 2 * time.Second

// Slots limits the requests in flight. Hung ones cannot keep it shut: when all the
// holders are stuck, the newest makes way, and the older ones live on in case the
// service is only slow.
type Slots struct {
	limit int
	turn  chan struct{} // held by the head of the queue
	freed chan struct{}

	mu   sync.Mutex
	held []*Slot // oldest first
}

// A Slot is the context for one request. It ends if the slot is taken back.
type Slot struct {
	context.Context
	cancel context.CancelFunc
	since  time.Time
	owner  *Slots
}

// NewSlots returns nil for no limit.
func NewSlots(limit int) *Slots {
	if limit <= 0 {
		return nil
	}
	return &Slots{limit: limit, turn: make(chan struct{}, 1), freed: make(chan struct{}, 1)}
}

// Acquire waits for a slot, which the caller must release.
func (s *Slots) Acquire(ctx context.Context) (*Slot, error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for {
		slot, patience := s.take(ctx)
		if slot != nil {
			return slot, nil
		}
		select {
		case <-s.freed:
		case <-time.After(patience):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *Slots) take(ctx context.Context) (_ *Slot, patience time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.held) < s.limit {
		slot := &Slot{since: time.Now(), owner: s}
		slot.Context, slot.cancel = context.WithCancel(ctx)
		s.held = append(s.held, slot)
		return slot, 0
	}
	newest := s.held[len(s.held)-1]
	if patience = stuckAfter - time.Since(newest.since); patience > 0 {
		return nil, patience
	}
	newest.cancel()
	return nil, stuckAfter
}

// Release frees the slot.
func (slot *Slot) Release() {
	slot.cancel()
	s := slot.owner
	s.mu.Lock()
	s.held = slices.DeleteFunc(s.held, func(other *Slot) bool { return other == slot })
	s.mu.Unlock()
	select {
	case s.freed <- struct{}{}:
	default:
	}
}
