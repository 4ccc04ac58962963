package handler

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

const (
	// tick is the longest that the loop sleeps. Events fall due by the wall clock,
	// which can jump, so a timer set for that moment would not do.
	tick = time.Second
	// lastReadTimeout bounds the read of the events that follows the end of Run's context.
	lastReadTimeout = 2 * time.Second
	// exitWait is how long Run waits for cancelled work to return, and for the last
	// reports to be delivered.
	exitWait = time.Second
)

// A loop is the state of one call of Run. Run's goroutine owns all of it, so there
// are no locks. That goroutine does no I/O and calls none of the user's code: both
// happen in tasks, which send their results to the inbox.
type loop struct {
	*Handler
	ctx    context.Context // the parent of all tasks, which outlasts Run's context
	cancel context.CancelCauseFunc
	inbox  chan func()    // changes of state, for the loop to make
	tasks  sync.WaitGroup // every goroutine that sends to the inbox
	wakeAt time.Time      // when to look at the state again, if nothing arrives

	unknown error  // why the events are unknown, or nil
	jobs    []*job // one for each pending event, the most urgent first
	drains  int    // running drains, including those of withdrawn events

	restore      task
	needsRestore bool      // nothing has been restored since the last drain, or the start
	holdUntil    time.Time // how long drains wait for a cancelled restore

	memory memory

	stopBy   time.Time // zero until the loop is told to stop
	lastRead task
	watchErr error // why the watch ended

	logs     *outbox[slog.Record]
	statuses *outbox[Status]
}

func newLoop(ctx context.Context, h *Handler) *loop {
	l := &loop{Handler: h, inbox: make(chan func()), unknown: errNotHeard, needsRestore: true}
	l.ctx, l.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	l.logs = newLogOutbox(context.WithoutCancel(ctx), h.options.Logger)
	l.statuses = newStatusOutbox(h.options.OnStatus)
	l.memory.waitUntil = time.Now().Add(recordWait)
	return l
}

func (l *loop) run(stop <-chan struct{}) error {
	defer l.close()
	l.tasks.Go(l.watch)
	timer := time.NewTimer(tick)
	defer timer.Stop()
	for {
		l.wakeAt = time.Now().Add(tick)
		l.startDrains()
		l.startApprovals()
		l.startRestore()
		l.syncRecord()
		l.publishStatus()
		if l.stopping() && (!l.busy() || l.reached(l.stopBy)) {
			return l.result()
		}

		timer.Reset(time.Until(l.wakeAt))
		select {
		case change := <-l.inbox:
			change()
		case <-timer.C:
		case <-stop:
			stop = nil
			l.beginStop()
		}
	}
}

// reached reports whether t has come. If it has not, the loop wakes then.
func (l *loop) reached(t time.Time) bool {
	if !t.After(time.Now()) {
		return true
	}
	if t.Before(l.wakeAt) {
		l.wakeAt = t
	}
	return false
}

// send hands a change of state to the loop. It is for other goroutines to call.
func (l *loop) send(change func()) {
	select {
	case l.inbox <- change:
	case <-l.ctx.Done():
	}
}

// watch runs on its own goroutine. It goes on while the loop is stopping, so that a
// notice or a withdrawal still counts then.
func (l *loop) watch() {
	for u, err := range l.client.Watch(l.ctx, &imds.WatchOptions{Feeds: l.options.Feeds}) {
		if err != nil {
			l.send(func() {
				l.unknown, l.watchErr = err, err
				l.beginStop()
			})
			return
		}
		l.send(func() { l.update(u) })
	}
}

func (l *loop) update(u imds.Update) {
	l.unknown = u.Err
	for _, e := range u.Removed {
		l.withdraw(e)
	}
	l.track(u.Pending)
}

func (l *loop) stopping() bool { return !l.stopBy.IsZero() }

func (l *loop) beginStop() {
	if l.stopping() {
		return
	}
	l.stopBy = time.Now().Add(l.options.StopTimeout)
	l.restore.stop(ErrStopped)
	if l.watchErr != nil {
		return
	}
	var events []imds.Event
	l.start(&l.lastRead, func(ctx context.Context) (err error) {
		ctx, cancel := context.WithTimeout(ctx, lastReadTimeout)
		defer cancel()
		events, err = l.client.Events(ctx, &imds.EventsOptions{Feeds: l.options.Feeds})
		return err
	}, func(err error) {
		if err != nil {
			l.log(slog.LevelWarn, "last read of events failed", "err", err)
		}
		l.track(events)
	})
}

// busy reports whether there is work that is worth delaying the end of Run for.
func (l *loop) busy() bool {
	return l.lastRead.running() || l.drains > 0 || l.saving() || slices.ContainsFunc(l.jobs, func(j *job) bool {
		return j.approval.running() || l.stateOf(j) == Draining && !j.hadLastAttempt
	})
}

// result is what Run returns.
func (l *loop) result() error {
	var errs []error
	for _, j := range l.jobs {
		if l.stateOf(j) != Draining {
			continue
		}
		err := j.drain.err
		if err == nil || j.drain.running() {
			err = ErrStopped
		}
		errs = append(errs, fmt.Errorf("handler: not drained for %s: %w", j.event.ID, err))
	}
	if len(errs) == 0 {
		return l.watchErr
	}
	return errors.Join(append(errs, l.watchErr)...)
}

// close cancels what is still running. It does not wait long, since the user's
// code may ignore its context.
func (l *loop) close() {
	l.cancel(ErrStopped)
	l.unknown = errNotRunning
	l.publishStatus()

	tasksDone := make(chan struct{})
	go func() {
		l.tasks.Wait()
		close(tasksDone)
	}()
	ctx, cancel := context.WithTimeout(context.Background(), exitWait)
	defer cancel()
	for _, done := range []<-chan struct{}{tasksDone, l.logs.close(), l.statuses.close()} {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}
