package configdrive

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"testing/synctest"
)

// endsOnLook is a context that is cancelled just after its nth call of Err.
type endsOnLook struct {
	context.Context
	cancel context.CancelFunc
	looks  *atomic.Int32
}

func (c endsOnLook) Err() error {
	err := c.Context.Err()
	if c.looks.Add(-1) == 0 {
		c.cancel()
	}
	return err
}

func TestASearchEndsWheneverItIsCancelled(t *testing.T) {
	for n := range int32(40) {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var looks atomic.Int32
			looks.Store(n)
			if _, err := find(endsOnLook{ctx, cancel, &looks}, cancel, fstest.MapFS{}); err == nil {
				t.Error("found a drive on an empty machine")
			}
		})
	}
}
