// Package clock estimates how far the service's clock is from this machine's,
// from the Date header of its answers.
package clock

import (
	"sync"
	"time"
)

const (
	// tolerance is how far the clocks may differ and still count as agreeing.
	tolerance = 3 * time.Second
	// validFor is how long an estimate stands while answers come without a date.
	validFor = time.Minute
)

// An Offset is the service's time minus this machine's. The zero value is ready
// for concurrent use.
type Offset struct {
	mu       sync.Mutex
	offset   time.Duration
	observed time.Time
}

// Observe takes in the date of an answer, and when its request was sent.
func (o *Offset) Observe(date, sent time.Time) {
	// The date was written between sending and now, and was rounded down to a
	// second. So the true offset is in this range, however slow the answer was.
	now := time.Now()
	least, most := date.Sub(now), date.Add(time.Second).Sub(sent)
	fits := func(offset time.Duration) bool { return least <= offset+tolerance && offset-tolerance <= most }

	o.mu.Lock()
	defer o.mu.Unlock()
	o.observed = now
	switch {
	case fits(0):
		o.offset = 0
	case !fits(o.offset): // An estimate that still fits is kept, so that events do not seem to change.
		o.offset = most.Truncate(time.Second) // Erring high makes events due early, never late.
	}
}

// Get returns the offset, and whether a recent answer had a date.
func (o *Offset) Get() (offset time.Duration, known bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.offset, time.Since(o.observed) < validFor
}
