// Package flight lets identical calls share one run of their work, as
// singleflight does. Such a run is called a flight.
//
// Unlike singleflight's, a flight lasts exactly as long as someone waits for it,
// tells its waiters how it is getting on, and turns a panic into an error.
package flight

import (
	"context"
	"sync"

	"github.com/cloudmeta/cloudmeta/imds/internal/guard"
)

// A Key names the work that callers may share.
type Key struct{ Class, Op, Arg string }

// A Group owns a client's flights and background goroutines.
type Group struct {
	ctx     context.Context // ends when the group is closed
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex // guards flights, each flight's waiters, and the act of closing
	flights map[Key]*Flight
}

// NewGroup returns an empty group. It starts no goroutine.
func NewGroup() *Group {
	g := &Group{flights: make(map[Key]*Flight)}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

// Closed is closed once Close has been called.
func (g *Group) Closed() <-chan struct{} { return g.ctx.Done() }

// IsClosed reports whether Close has been called.
func (g *Group) IsClosed() bool { return g.ctx.Err() != nil }

// Close cancels all the group's work and waits for it to end.
func (g *Group) Close() {
	defer g.running.Wait()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cancel()
	for _, f := range g.flights {
		f.cancel(nil)
	}
}

// Go runs work in the background, with a context that ends when the group closes.
// It reports false, having run nothing, if the group is closed already.
func (g *Group) Go(work func(context.Context)) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.IsClosed() {
		return false
	}
	g.running.Go(func() { work(g.ctx) })
	return true
}

// Join returns the flight for key, and starts one that runs work if there is none.
// A new flight gets the values of ctx, but not its deadline or cancellation. The
// caller must call Leave. Join returns nil if the group is closed.
func (g *Group) Join(ctx context.Context, key Key, work func(context.Context, *Flight) (any, error)) *Flight {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.IsClosed() {
		return nil
	}
	f := g.flights[key]
	if f == nil {
		f = &Flight{group: g, key: key, done: make(chan struct{})}
		f.ctx, f.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
		g.flights[key] = f
		g.running.Go(func() {
			defer f.finish()
			f.err = guard.ErrPanic // This stays if work calls runtime.Goexit.
			f.value, f.err = guard.Call(func() (any, error) { return work(f.ctx, f) })
		})
	}
	f.waiters++
	return f
}

// A Flight is one shared run. Its goroutine writes the result and the progress,
// and its waiters read them, each leaving when it chooses.
type Flight struct {
	group   *Group
	key     Key
	ctx     context.Context
	cancel  context.CancelCauseFunc
	waiters int // guarded by group.mu

	done  chan struct{}
	value any   // written before done is closed
	err   error // written before done is closed

	progress progress
}

func (f *Flight) finish() {
	defer close(f.done)
	f.group.mu.Lock()
	defer f.group.mu.Unlock()
	f.retireLocked(nil)
}

// retireLocked cancels the flight, and makes the next Join start a new one.
func (f *Flight) retireLocked(cause error) {
	if f.group.flights[f.key] == f {
		delete(f.group.flights, f.key)
	}
	f.cancel(cause)
}

// Leave ends one caller's wait. The last to leave cancels the flight, and its
// reason becomes the cause of the flight's context.
func (f *Flight) Leave(reason error) (last bool) {
	f.group.mu.Lock()
	defer f.group.mu.Unlock()
	f.waiters--
	if f.waiters == 0 {
		f.retireLocked(reason)
	}
	return f.waiters == 0
}

// Context returns the work's context, which ends when nobody waits for it.
func (f *Flight) Context() context.Context { return f.ctx }

// Done is closed when the result is ready.
func (f *Flight) Done() <-chan struct{} { return f.done }

// Result may be called once Done is closed.
func (f *Flight) Result() (any, error) { return f.value, f.err }
