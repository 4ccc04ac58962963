package pace

import (
	"slices"
	"sync"
	"time"
)

const (
	latencySamples = 5           // few, so that the median follows a change quickly
	latencyMemory  = time.Minute // older samples say nothing about the service now
)

// Latency tracks how long the service has lately taken to answer. The zero value
// is ready for concurrent use.
type Latency struct {
	mu       sync.Mutex
	samples  []time.Duration // oldest first
	observed time.Time
}

// Observe records how long an answer took.
func (l *Latency) Observe(took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.observed) > latencyMemory {
		l.samples = nil
	}
	l.samples, l.observed = keepLast(l.samples, latencySamples, took), time.Now()
}

// Median returns the typical latency, or false if there has been no recent answer.
func (l *Latency) Median() (time.Duration, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.observed) > latencyMemory {
		return 0, false
	}
	return slices.Sorted(slices.Values(l.samples))[(len(l.samples)-1)/2], true
}
