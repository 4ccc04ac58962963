package pace

import (
	"math/rand/v2"
	"sync"
	"time"
)

// A full budget pays for a few repeats, and answers earn them back slowly. So
// repeats can add at most an eighth to the client's load, and nothing in an outage.
const (
	maxRepeats       = 5
	answersPerRepeat = 8
)

// A RepeatBudget limits the requests that a client repeats ahead of their usual time.
// Every process on the machine shares the service, so repeats without a limit
// would keep an overloaded one down. The zero value is full, and is safe for
// concurrent use.
type RepeatBudget struct {
	mu   sync.Mutex
	owed int // answers that are needed to fill the budget again
}

// Spend pays for one repeat, or reports false if the budget cannot. The last one is
// kept for an urgent request, so that trouble elsewhere does not delay a preemption.
func (b *RepeatBudget) Spend(urgent bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	left := (maxRepeats*answersPerRepeat - b.owed) / answersPerRepeat
	if left == 0 || left == 1 && !urgent {
		return false
	}
	b.owed += answersPerRepeat
	return true
}

// Earn records a usable answer.
func (b *RepeatBudget) Earn() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.owed = max(b.owed-1, 0)
}

// Jitter lengthens a failing feed's interval a little at random, so that processes
// that fail together drift apart.
func Jitter(interval time.Duration) time.Duration { return interval + rand.N(interval/5+1) }
