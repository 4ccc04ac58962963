package flight

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/imds/internal/guard"
)

func untilCancelled(ctx context.Context, _ *Flight) (any, error) {
	<-ctx.Done()
	return nil, context.Cause(ctx)
}

func resultErr(f *Flight) error {
	<-f.Done()
	_, err := f.Result()
	return err
}

func TestAFlightLastsAsLongAsAnyoneWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, errLate := NewGroup(), errors.New("too late")
		defer g.Close()
		starter, cancel := context.WithCancel(t.Context())
		f := g.Join(starter, Key{Op: "a"}, untilCancelled)
		assert.Same(t, f, g.Join(t.Context(), Key{Op: "a"}, untilCancelled))
		assert.NotSame(t, f, g.Join(t.Context(), Key{Op: "b"}, untilCancelled))

		cancel()
		assert.False(t, f.Leave(nil))
		assert.NoError(t, f.Context().Err())

		assert.True(t, f.Leave(errLate))
		assert.NotSame(t, f, g.Join(t.Context(), Key{Op: "a"}, untilCancelled), "a cancelled flight is not joined")
		assert.ErrorIs(t, resultErr(f), errLate)
	})
}

func TestWorkThatDoesNotReturnIsAnError(t *testing.T) {
	for _, end := range []func(){func() { panic("boom") }, runtime.Goexit} {
		f := NewGroup().Join(t.Context(), Key{}, func(context.Context, *Flight) (any, error) {
			end()
			return nil, nil
		})
		assert.ErrorIs(t, resultErr(f), guard.ErrPanic)
	}
}

func TestCloseWaitsForAllWorkAndRefusesMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, start := NewGroup(), time.Now()
		f := g.Join(t.Context(), Key{}, untilCancelled)
		g.Go(func(ctx context.Context) {
			<-ctx.Done()
			time.Sleep(time.Second)
		})
		g.Close()
		assert.Equal(t, time.Second, time.Since(start))
		assert.ErrorIs(t, resultErr(f), context.Canceled)
		assert.Nil(t, g.Join(t.Context(), Key{}, untilCancelled))
		assert.False(t, g.Go(func(context.Context) { t.Error("it ran") }))
	})
}

func TestProgressShowsTheRequestThatBestExplainsTheWait(t *testing.T) {
	f := new(Flight)
	worst := func() string {
		p, _ := f.Progress()
		return p.Request.Path
	}
	track := func(state RequestState) *Tracker {
		tracker := f.Track()
		tracker.Update(func(r *RequestState) { *r = state })
		return tracker
	}
	failedFirst := track(RequestState{Path: "failed first", Attempts: 1, Cause: errors.New("one")})
	failedLast := track(RequestState{Path: "failed last", Attempts: 1, Cause: errors.New("two")})
	overdue := track(RequestState{Path: "overdue", Attempts: 1, Overdue: true})
	sent := track(RequestState{Path: "sent", Attempts: 1})
	paced := track(RequestState{Path: "paced", Paced: true})
	failedFirst.Update(func(r *RequestState) { r.Attempts++ })

	for _, next := range []*Tracker{failedLast, failedFirst, overdue, sent, paced} {
		assert.Equal(t, next.State().Path, worst())
		next.End()
	}
	assert.Empty(t, worst())
}

func TestOnlyBadNewsWakesTheWaiters(t *testing.T) {
	f := new(Flight)
	_, changed := f.Progress()
	woken := func() bool {
		select {
		case <-changed:
			_, changed = f.Progress()
			return true
		default:
			return false
		}
	}
	sent, paced := f.Track(), f.Track()
	sent.Update(func(r *RequestState) { r.Attempts = 1 })
	paced.Update(func(r *RequestState) { r.Paced = true })
	assert.False(t, woken(), "a request is under way")
	sent.End()
	assert.True(t, woken(), "only the paced one is left")
	paced.Update(func(r *RequestState) { *r = RequestState{Attempts: 1, Overdue: true} })
	assert.True(t, woken())
}
