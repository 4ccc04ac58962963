package pace

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheBudgetStartsFullAndIsEarnedBackSlowly(t *testing.T) {
	var b RepeatBudget
	spendAll := func() (n int) {
		for b.Spend(true) {
			n++
		}
		return n
	}
	earn := func(answers int) {
		for range answers {
			b.Earn()
		}
	}
	assert.Equal(t, 5, spendAll())
	earn(7)
	assert.Equal(t, 0, spendAll())
	earn(1)
	assert.Equal(t, 1, spendAll())
	earn(1000)
	assert.Equal(t, 5, spendAll())
}

func TestTheLastRepeatIsKeptForAnUrgentRequest(t *testing.T) {
	var b RepeatBudget
	for range maxRepeats - 1 {
		assert.True(t, b.Spend(false))
	}
	assert.False(t, b.Spend(false))
	assert.True(t, b.Spend(true))
}

func TestLatencyIgnoresAnOutlierFollowsAChangeAndForgets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l Latency
		medianAfter := func(samples ...time.Duration) time.Duration {
			for _, sample := range samples {
				l.Observe(sample)
			}
			median, _ := l.Median()
			return median
		}
		const fast, slow = time.Millisecond, 6 * time.Second
		assert.Equal(t, fast, medianAfter(fast, fast, fast, fast, fast, slow, slow))
		assert.Equal(t, slow, medianAfter(slow))

		time.Sleep(latencyMemory + time.Second)
		_, known := l.Median()
		assert.False(t, known)
		assert.Equal(t, fast, medianAfter(fast))
	})
}

func TestTheNewestStuckRequestGivesUpItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots, start := NewSlots(2), time.Now()
		oldest, releaseOldest, err := slots.Acquire(t.Context())
		require.NoError(t, err)
		defer releaseOldest()
		newest, releaseNewest, err := slots.Acquire(t.Context())
		require.NoError(t, err)
		go func() {
			<-newest.Done()
			releaseNewest()
		}()

		_, release, err := slots.Acquire(t.Context())
		require.NoError(t, err)
		defer release()
		assert.Equal(t, stuckAfter, time.Since(start))
		assert.NoError(t, oldest.Err())
	})
}
