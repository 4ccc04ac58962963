package guard

import (
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestGoReportsHoweverItsFunctionEnds(t *testing.T) {
	assert.Equal(t, Result[int]{Value: 7}, <-Go(func() (int, error) { return 7, nil }))

	panicked := <-Go(func() (int, error) { panic("boom") })
	assert.ErrorIs(t, panicked.Err, ErrPanic)
	assert.ErrorContains(t, panicked.Err, "boom")

	exited := <-Go(func() (int, error) {
		runtime.Goexit()
		return 0, nil
	})
	assert.ErrorIs(t, exited.Err, ErrPanic)
}

func TestABlockedCallbackIsWaitedForOnceAndTheRestAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var callbacks Callbacks
		var started atomic.Int32
		start, unblock := time.Now(), make(chan struct{})
		for range 10 * maxStuck {
			assert.NoError(t, callbacks.Run(func() {
				started.Add(1)
				<-unblock
			}))
		}
		synctest.Wait()
		assert.Equal(t, Patience, time.Since(start))
		assert.EqualValues(t, maxStuck, started.Load())

		close(unblock)
		synctest.Wait()
		assert.ErrorIs(t, callbacks.Run(func() { panic("boom") }), ErrPanic, "it waits again once they have returned")
	})
}
