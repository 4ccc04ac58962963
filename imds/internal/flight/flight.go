// Package flight shares one run of a function among all who want its result.
//
// It differs from singleflight in that a flight lasts exactly as long as
// anyone waits for it, tells its waiters how it is getting on, and turns a
// panic into an error.
package flight

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// A Key names the work that callers may share.
type Key struct{ Lane, Op, Arg string }

// Progress is what a waiter that leaves early can still learn.
type Progress struct {
	Path     string    // the request last sent
	Attempts int       // how often it has been sent
	Cause    error     // the latest failure that has not been overcome
	Resume   time.Time // nothing will happen before this time
	Paced    bool      // a request is waiting for the client's own rate limit
	Partial  any       // the part of the result that is known so far
}

// Work is what a flight does.
type Work interface {
	Run(context.Context, *Flight) (any, error)
}

// A Group owns flights and background goroutines.
type Group struct {
	ctx     context.Context
	cancel  context.CancelFunc
	closed  atomic.Bool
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
func (g *Group) IsClosed() bool { return g.closed.Load() }

// Close cancels all the group's work and waits for it to end.
func (g *Group) Close() {
	g.mu.Lock()
	g.closed.Store(true)
	g.cancel()
	for _, f := range g.flights {
		f.cancel()
	}
	g.mu.Unlock()
	g.running.Wait()
}

// Go runs work in the background until the group closes. It reports false,
// having run nothing, if the group is closed already.
func (g *Group) Go(work func(context.Context)) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.IsClosed() {
		return false
	}
	g.running.Go(func() { work(g.ctx) })
	return true
}

// Join returns the flight for key, and starts it if there is none. A new
// flight gets the values of ctx, but not its deadline or cancellation. The
// caller must call Leave. Join returns nil if the group is closed.
func (g *Group) Join(ctx context.Context, key Key, work Work) *Flight {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.IsClosed() {
		return nil
	}
	f := g.flights[key]
	if f == nil {
		f = &Flight{group: g, key: key, done: make(chan struct{})}
		if ctx.Done() != nil {
			ctx = context.WithoutCancel(ctx)
		}
		ctx, f.cancel = context.WithCancel(ctx)
		g.flights[key] = f
		g.running.Add(1)
		go f.run(ctx, work)
	}
	f.waiters++
	return f
}

// A Flight is one shared run.
type Flight struct {
	group   *Group
	key     Key
	cancel  context.CancelFunc
	waiters int

	done  chan struct{}
	value any   // written before done is closed
	err   error // likewise

	mu       sync.Mutex
	progress Progress
	changed  chan struct{} // nil while nobody listens
}

var errGoexit = errors.New("goroutine exited without a result")

func (f *Flight) run(ctx context.Context, work Work) {
	g := f.group
	defer func() {
		if p := recover(); p != nil {
			f.err = fmt.Errorf("recovered from a panic: %v", p)
		}
		g.mu.Lock()
		f.retire()
		g.mu.Unlock()
		close(f.done)
		g.running.Done()
	}()
	growStack(0)
	f.err = errGoexit
	f.value, f.err = work.Run(ctx, f)
}

// growStack makes room for an HTTP request while the stack is nearly empty, and so
// cheap to move. Growing it step by step, deep in net/http, costs a tenth of a
// read's CPU time.
//
//go:noinline
func growStack(i int) byte {
	var room [12 << 10]byte
	return room[i]
}

// retire makes the next Join start afresh. The group's mutex is held.
func (f *Flight) retire() {
	if f.group.flights[f.key] == f {
		delete(f.group.flights, f.key)
	}
	f.cancel()
}

// Leave ends one caller's interest. The last to leave cancels the flight, and
// is told so.
func (f *Flight) Leave() (last bool) {
	f.group.mu.Lock()
	defer f.group.mu.Unlock()
	f.waiters--
	if f.waiters == 0 {
		f.retire()
	}
	return f.waiters == 0
}

// Done is closed when the result is ready.
func (f *Flight) Done() <-chan struct{} { return f.done }

// Result may be called once Done is closed.
func (f *Flight) Result() (any, error) { return f.value, f.err }

// Progress returns the progress so far, and a channel that the next Announce
// closes.
func (f *Flight) Progress() (Progress, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.changed == nil {
		f.changed = make(chan struct{})
	}
	return f.progress, f.changed
}

// Record edits the progress without waking the waiters.
func (f *Flight) Record(edit func(*Progress)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit(&f.progress)
}

// Announce edits the progress and wakes the waiters.
func (f *Flight) Announce(edit func(*Progress)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit(&f.progress)
	if f.changed != nil {
		close(f.changed)
		f.changed = nil
	}
}
