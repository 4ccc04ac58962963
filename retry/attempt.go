package retry

import (
	"context"
	"sync/atomic"
	"time"
)

// An attempt is one call of the operation, and is that call's context.
type attempt struct {
	context.Context
	cancel context.CancelFunc

	start        time.Time
	clockStart   atomic.Int64 // time from start to the end of the last PauseHedge
	activePauses atomic.Int32
}

func newAttempt(ctx context.Context) *attempt {
	a := &attempt{start: time.Now()}
	a.Context, a.cancel = context.WithCancel(ctx)
	return a
}

type attemptKey struct{}

func (a *attempt) Value(key any) any {
	if key == (attemptKey{}) {
		return a
	}
	return a.Context.Value(key)
}

// age is the time since the attempt began, or since its last PauseHedge ended.
func (a *attempt) age() time.Duration {
	if a.activePauses.Load() > 0 {
		return 0
	}
	return time.Since(a.start) - time.Duration(a.clockStart.Load())
}

// PauseHedge calls wait with the hedge clock stopped, and restarts the clock when
// it returns. An operation uses it, with the context that [Do] gave it, for time
// spent on its own side, such as behind a rate limiter, where a second attempt
// would only lengthen the queue. With any other context it just calls wait.
func PauseHedge(ctx context.Context, wait func() error) error {
	if a, ok := ctx.Value(attemptKey{}).(*attempt); ok {
		a.activePauses.Add(1)
		defer func() {
			a.clockStart.Store(int64(time.Since(a.start)))
			a.activePauses.Add(-1)
		}()
	}
	return wait()
}
