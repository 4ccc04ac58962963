package feeds

import (
	"slices"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/pace"
)

const (
	// A long poll that ends at once without news is repeated after a pause, which
	// doubles each time. Otherwise a server that does not wait would make it spin.
	// After a failure it gets one short pause, if the budget pays, and then the longest.
	firstPause = 250 * time.Millisecond
	maxPause   = 15 * time.Second
	// After news the pause starts so short that a burst of real changes is not delayed.
	// It doubles while news keeps coming at once, as from two backends that disagree.
	firstNewsPause = 250 * time.Microsecond

	// Some servers handle one connection at a time, so that a long poll starves all
	// other requests. One that seems to have done so rests, four times as long each time.
	firstRest = 10 * time.Second
	maxRest   = 10 * time.Minute
	// reordering is how far apart two requests must be for their order to be certain.
	reordering = 100 * time.Millisecond
)

// longPollLoop only makes news come sooner. The plain polls beside it decide
// whether the feed is blind, because a dead long poll looks like a quiet one.
func (f *Store[E]) longPollLoop(p *poller) {
	var version string
	var revision uint64 // the feed's, when version was read
	pause, newsPause, rest := firstPause, firstNewsPause, firstRest
	for wait := time.Duration(0); pace.Sleep(p.ctx, wait) == nil && f.awaitLongPollTurn(p); {
		before, _ := f.currentRevision()
		if before != revision {
			// Another read has seen a change. The feed may change back to the old
			// version, and the server would take that for no change at all.
			version = ""
		}
		start, wasFirst := time.Now(), version == ""
		events, next, err := f.spec.LongPoll(p.ctx, version)
		blocked := f.endLongPoll(p)
		if _, ok := f.apply(Reading[E]{Events: events, Err: err}, before); !ok {
			version = "" // The next one then answers at once.
		} else if err == nil {
			version = next
		}
		revision, _ = f.currentRevision()

		elapsed := time.Since(start)
		if elapsed >= firstPause {
			newsPause = firstNewsPause
		}
		switch {
		case blocked && err == nil:
			wait, rest = rest, min(4*rest, maxRest)
		case err == nil && next != "" && (wasFirst || revision != before):
			wait, pause, newsPause = newsPause-elapsed, firstPause, min(2*newsPause, maxPause)
		case !wasFirst && elapsed >= f.slowerThanUsual(): // The server held it. Without a version, it never does.
			wait, pause, rest = 0, firstPause, firstRest
		case err != nil && (pause > firstPause || !f.spec.SpendBudget()):
			wait, pause = maxPause, maxPause
		default:
			wait, pause = pause-elapsed, min(2*pause, maxPause)
		}
	}
}

// slowerThanUsual is far past the time that an answer usually takes, so that waiting
// in a busy server's queue does not count as being held. It has a limit, because
// polls that a long poll has blocked make that time look long.
func (f *Store[E]) slowerThanUsual() time.Duration {
	return min(time.Second+10*f.spec.Latency(), 5*time.Second)
}

// awaitLongPollTurn waits until a long poll may begin. It reports false if the poller
// has been stopped.
func (f *Store[E]) awaitLongPollTurn(p *poller) bool {
	for !f.beginLongPoll(p) {
		select {
		case <-p.polled:
		case <-p.ctx.Done():
			return false
		}
	}
	return true
}

// beginLongPoll refuses while plain polls fail, since it would only add to the load.
// Until the server has shown that it answers other requests beside a long poll, it
// allows only the most urgent feed's, so that nothing can block that feed's news.
func (f *Store[E]) beginLongPoll(p *poller) bool {
	f.set.mu.Lock()
	defer f.set.mu.Unlock()
	moreUrgent := func(other *Store[E]) bool { return other.poller != nil && other.spec.Interval < f.spec.Interval }
	if !p.heard || p.lastTrouble != nil || !f.set.serverIsConcurrent && slices.ContainsFunc(f.set.feeds, moreUrgent) {
		return false
	}
	p.longPollSince, p.answeredBeside = time.Now(), time.Time{}
	return true
}

// tellLongPollsLocked tells any open long polls that a plain poll, which began at
// start, has been answered beside them.
func (s *Set[E]) tellLongPollsLocked(start time.Time) {
	for _, f := range s.feeds {
		if p := f.poller; p != nil && p.answeredBeside.IsZero() && start.Sub(p.longPollSince) > reordering {
			p.answeredBeside = time.Now()
		}
	}
}

// endLongPoll reports whether the long poll seems to have blocked the server: it was
// open for long enough that a plain poll should have been answered, and none was.
func (f *Store[E]) endLongPoll(p *poller) (blocked bool) {
	longEnough := f.spec.Interval + f.slowerThanUsual()
	f.set.mu.Lock()
	defer f.set.mu.Unlock()
	if !p.answeredBeside.IsZero() && time.Since(p.answeredBeside) > reordering {
		f.set.serverIsConcurrent = true
	} else if time.Since(p.longPollSince) > longEnough {
		f.set.serverIsConcurrent, blocked = false, true
	}
	return blocked
}
