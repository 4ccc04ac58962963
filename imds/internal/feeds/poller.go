package feeds

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/pace"
)

const (
	// earlyPollAfter is the pause after a failed poll, if the budget pays for it.
	earlyPollAfter = time.Second
	// A feed is absent once the service has said for absentAfter that there is no
	// such feed. A service that is starting can say so for a moment. Until then it
	// is asked at least every absentInterval.
	absentAfter    = 5 * time.Second
	absentInterval = 2 * time.Second
)

// A poller keeps one feed current while anyone watches it. Its poll loop, its long
// poll loop and its timer race to update it, under the set's lock.
type poller struct {
	since   time.Time
	ctx     context.Context // ends when the poller is stopped
	cancel  context.CancelFunc
	running sync.WaitGroup

	heard       bool        // there has been a good read since polling began
	blindAt     time.Time   // when the feed goes blind, unless a good read comes first
	blindTimer  *time.Timer // fires at blindAt
	lastTrouble error       // a poll's latest failure or silence, until one succeeds

	unsupportedSince time.Time // since when every poll has said that there is no such feed
	absent           bool

	polled         chan struct{} // signalled after each successful poll
	longPollSince  time.Time     // when the latest long poll began
	answeredBeside time.Time     // when a plain poll sent after it was first answered
}

func (f *Store[E]) startPollerLocked() {
	config := &f.set.config
	ctx, cancel := context.WithCancel(context.Background())
	p := &poller{since: time.Now(), ctx: ctx, cancel: cancel, polled: make(chan struct{}, 1)}
	p.blindAt = p.since.Add(config.BlindAfter)
	p.blindTimer = time.AfterFunc(config.BlindAfter, func() { f.changePoller(p, func() { f.checkOverdueLocked(p) }) })
	f.poller, f.err = p, nil

	start := func(loop func(*poller)) {
		p.running.Add(1)
		started := config.Go(func(client context.Context) {
			defer p.running.Done()
			defer context.AfterFunc(client, cancel)()
			loop(p)
		})
		if !started {
			p.running.Done()
		}
	}
	start(f.pollLoop)
	if f.spec.LongPoll != nil {
		start(f.longPollLoop)
	}
}

func (f *Store[E]) pollLoop(p *poller) {
	for wait := time.Duration(0); pace.Sleep(p.ctx, wait) == nil; {
		start := time.Now()
		err := f.poll(p)
		f.changePoller(p, func() { wait = f.finishPollLocked(p, start, err) })
	}
}

// poll has no deadline. Its first attempt stays open for as long as the service takes,
// which on Azure can be minutes, while hedges look for a recovery. The poller's
// timer tells the watchers if that takes too long.
func (f *Store[E]) poll(p *poller) error {
	return f.spec.Poll(p.ctx, func(cause error) {
		f.changePoller(p, func() {
			p.lastTrouble, p.unsupportedSince = cause, time.Time{}
			if f.err != nil {
				f.err = cause
			}
		})
	})
}

// finishPollLocked records how a poll ended, and returns the time until the next.
func (f *Store[E]) finishPollLocked(p *poller, start time.Time, err error) time.Duration {
	p.lastTrouble = err
	if f.exists || !errors.Is(err, errors.ErrUnsupported) {
		p.unsupportedSince = time.Time{}
	} else if p.unsupportedSince.IsZero() {
		p.unsupportedSince = time.Now()
	}
	p.absent = !p.unsupportedSince.IsZero() && time.Since(p.unsupportedSince) >= absentAfter

	interval := f.spec.Interval
	switch {
	case err == nil:
		f.set.tellLongPollsLocked(start)
		signal(p.polled)
	case !p.unsupportedSince.IsZero() && !p.absent:
		interval = min(interval, absentInterval)
	case interval > earlyPollAfter && f.spec.SpendBudget():
		f.err, interval = err, earlyPollAfter
	default:
		f.err, interval = err, pace.Jitter(interval)
	}
	// Counting from the last request keeps retries from adding to the feed's rate.
	return max(interval-time.Since(later(start, f.lastRequest)), interval/10)
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// noteGoodReadLocked resets the blind timer: the next good read is due within next.
func (p *poller) noteGoodReadLocked(next time.Duration) {
	if p != nil {
		p.heard, p.blindAt = true, time.Now().Add(next)
		p.blindTimer.Reset(next)
	}
}

func (f *Store[E]) checkOverdueLocked(p *poller) {
	if !time.Now().Before(p.blindAt) { // A good read may have come just as the timer fired.
		f.err = cmp.Or(p.lastTrouble, f.set.config.ErrOverdue)
	}
}

// changePoller makes a poller's change under the lock, and tells the watchers. It does
// nothing once the poller has been stopped, since the feed may have a new one.
func (f *Store[E]) changePoller(p *poller, change func()) {
	var wentBlind error
	defer func() {
		if wentBlind != nil {
			f.set.config.OnChange(p.ctx, f.spec.Name, wentBlind)
		}
	}()
	f.set.mu.Lock()
	defer f.set.mu.Unlock()
	if p.ctx.Err() != nil {
		return
	}
	wasBlind := f.err != nil
	change()
	if !wasBlind {
		wentBlind = f.err
	}
	f.wakeWatchersLocked()
}
