package feeds

import (
	"context"
	"errors"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/pace"
)

const (
	// A long poll that ends at once without news is repeated after a pause, which
	// doubles each time. Otherwise a server that does not wait would make it spin.
	// After a failure, the short pauses are paid for from the budget.
	firstPause = 250 * time.Millisecond
	maxPause   = 15 * time.Second
	// pauseAfterNews keeps a feed that changes all the time from spinning too.
	pauseAfterNews = 25 * time.Millisecond

	// A long poll that seemed to block the server rests four times as long each time.
	firstRest = 10 * time.Second
	maxRest   = 10 * time.Minute
)

var errBlocking = errors.New("the long poll seems to block other requests")

// A longPoll is one that is open at the server.
type longPoll struct {
	since  time.Time
	cancel context.CancelCauseFunc
}

// longPollLoop only makes news come sooner. The plain polls beside it decide
// whether the feed is blind, because a dead long poll looks like a quiet one.
func (f *Feed[E]) longPollLoop(p *poller) {
	var version string
	var revision uint64 // the feed's, when version was read
	pause, rest := firstPause, firstRest
	for wait := time.Duration(0); pace.Sleep(p.ctx, wait) == nil && f.awaitWorkingPolls(p); {
		before, _ := f.currentRevision()
		if before != revision {
			// Another read has seen a change. The feed may change back to the old
			// version, and the server would take that for no change at all.
			version = ""
		}
		start, wasFirst := time.Now(), version == ""
		events, next, err := f.longPoll(p, version)
		if _, ok := f.apply(Reading[E]{Events: events, Err: err}, before); !ok {
			version = "" // The next one then answers at once.
		} else if err == nil {
			version = next
		}
		revision, _ = f.currentRevision()

		switch elapsed := time.Since(start); {
		case errors.Is(err, errBlocking):
			wait, rest = rest, min(4*rest, maxRest)
		case err == nil && next != "" && (wasFirst || revision != before):
			wait, pause = pauseAfterNews-elapsed, firstPause
		case elapsed >= f.stalledAfter(): // The server did hold it.
			wait, pause, rest = 0, firstPause, firstRest
		case err != nil && pause == firstPause && !f.set.config.SpendBudget():
			wait, pause = maxPause, maxPause
		default:
			wait, pause = pause-elapsed, min(2*pause, maxPause)
		}
	}
}

// awaitWorkingPolls waits until the feed's plain polls succeed, because long polls
// would only add to the load of a failing service. It reports false if p is stopped.
func (f *Feed[E]) awaitWorkingPolls(p *poller) bool {
	working := func() bool {
		f.set.mu.Lock()
		defer f.set.mu.Unlock()
		return p.heard && p.cause == nil
	}
	for !working() {
		select {
		case <-p.polled:
		case <-p.ctx.Done():
			return false
		}
	}
	return true
}

// longPoll sends one long poll, which cancelBlockingLongPolls can end.
func (f *Feed[E]) longPoll(p *poller, version string) (_ []E, next string, _ error) {
	ctx, cancel := context.WithCancelCause(p.ctx)
	defer cancel(nil)
	setOpen := func(l *longPoll) {
		f.set.mu.Lock()
		defer f.set.mu.Unlock()
		p.longPoll = l
	}
	setOpen(&longPoll{since: time.Now(), cancel: cancel})
	defer setOpen(nil)

	events, next, err := f.spec.LongPoll(ctx, version)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return events, next, err
}

// stalledAfter is well past the time that an answer usually takes. It has a limit,
// because polls that a long poll has blocked make that time look long.
func (f *Feed[E]) stalledAfter() time.Duration {
	return min(time.Second+2*f.spec.Latency(), 5*time.Second)
}

// cancelBlockingLongPolls is called when a plain poll has stalled. Some servers
// handle one connection at a time, so that a long poll starves everything else.
// A long poll is left open only if a later poll has been answered beside it.
func (s *Set[E]) cancelBlockingLongPolls() {
	const reordering = 100 * time.Millisecond // Requests sent together may arrive in any order.
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.feeds {
		if p := f.poller; p != nil && p.longPoll != nil && s.lastAnsweredPoll.Sub(p.longPoll.since) < reordering {
			p.longPoll.cancel(errBlocking)
		}
	}
}
