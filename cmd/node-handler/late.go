package main

import (
	"context"
	"sync"

	"github.com/cloudmeta/cloudmeta/handler"
)

// evictLateArrivals keeps a drained node empty for as long as the event stands. A pod
// can still arrive if it names the node or tolerates the taints.
func (d *drainer) evictLateArrivals(ctx context.Context, n handler.Notice) {
	s := d.newSweep(n)
	defer func() { s.stop() }()
	for sleep(ctx, retryInterval) {
		latest, ok := d.status.find(n.Event)
		if !ok || latest.State == handler.Idle {
			return
		}
		if rescheduled(s.notice.Event, latest.Event) {
			s.stop()
			s = d.newSweep(noticeFor(latest.Event))
		}
		_, _ = s.evictListed(ctx, fromCache) // It reports its own failures.
	}
}

// A taskGroup runs tasks that are stopped together. It is safe for concurrent use.
type taskGroup struct {
	mu      sync.Mutex
	cancels []context.CancelFunc
	tasks   sync.WaitGroup
}

func (g *taskGroup) start(ctx context.Context, task func(context.Context)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	g.cancels = append(g.cancels, cancel)
	g.tasks.Go(func() { task(ctx) })
}

// stop cancels the tasks, and waits for them.
func (g *taskGroup) stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, cancel := range g.cancels {
		cancel()
	}
	g.cancels = nil
	g.tasks.Wait()
}
