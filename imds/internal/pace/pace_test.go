package pace

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// send returns how long the request had to wait.
func send(t *testing.T, p *Limiter, priority Priority) time.Duration {
	start := time.Now()
	assert.NoError(t, p.Wait(t.Context(), priority, func(time.Time) {}))
	return time.Since(start)
}

func TestNoWindowIsOverfilledAndPollsNeverWait(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			p, random := NewLimiter(Config{Requests: 5, Per: time.Second, Reserve: 2}), rand.New(rand.NewPCG(seed, 0))
			var mu sync.Mutex
			var sent []time.Time
			var running sync.WaitGroup
			at := func(delay time.Duration, priority Priority) {
				running.Go(func() {
					time.Sleep(delay)
					if wait := send(t, p, priority); priority == Poll && wait > 0 {
						t.Errorf("seed %d: a poll waited %v", seed, wait)
					}
					mu.Lock()
					defer mu.Unlock()
					sent = append(sent, time.Now())
				})
			}
			for i := range 30 {
				at(time.Duration(i)*time.Second, Poll)
				for _, priority := range []Priority{Call, Call, Call, Urgent} {
					at(time.Duration(random.Int64N(int64(20*time.Second))), priority)
				}
			}
			running.Wait()
			slices.SortFunc(sent, time.Time.Compare)
			for i := range sent[5:] {
				if span := sent[i+5].Sub(sent[i]); span <= time.Second {
					t.Errorf("seed %d: six requests in %v", seed, span)
				}
			}
		})
	}
}

func TestAnOptionalLimitAppliesOnlyAfterThrottling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewLimiter(Config{Requests: 10, Per: 10 * time.Second, OnlyAfter429: true})
		burst := func() (total time.Duration) {
			for range 11 {
				total += send(t, p, Call)
			}
			return total
		}
		if wait := burst(); wait != 0 {
			t.Errorf("waited %v before any 429", wait)
		}
		time.Sleep(time.Minute)
		for _, want := range []time.Duration{2 * time.Second, 4 * time.Second, 8 * time.Second, 16 * time.Second, 16 * time.Second} {
			p.Answered(true)
			if wait := send(t, p, Call); wait != want {
				t.Errorf("waited %v after a 429; want %v", wait, want)
			}
		}
		p.Answered(false)
		if wait := burst(); wait < 10*time.Second {
			t.Errorf("eleven requests took %v under the limit", wait)
		}
		time.Sleep(enforcedFor)
		if wait := burst(); wait != 0 {
			t.Errorf("waited %v long after the last 429", wait)
		}
	})
}
