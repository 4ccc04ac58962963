package imds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/guard"
	"github.com/cloudmeta/cloudmeta/retry"
)

const (
	defaultPollInterval = 5 * time.Second
	// pollTimeout is long because Azure takes up to two minutes over a first poll.
	pollTimeout = 3 * time.Minute
	// A feed is absent once the service has said for absentAfter that there is no
	// such feed. A service that is starting can say so for a moment.
	absentAfter = 5 * time.Second
)

var errUnheard = fmt.Errorf("%w: no answer yet", ErrUnavailable)

// A feed is one of the provider's feeds, and what the client knows of it. While it is
// watched, one goroutine polls it and writes that state. A long poll, or Client.Events,
// only wakes that poller.
type feed struct {
	Feed
	client  *Client
	pollNow chan struct{} // tells the poller not to wait for its turn

	// Client.feedMu guards the rest.
	feedState
	watchers     []*watcher
	cancelPoller context.CancelCauseFunc
}

// A feedState can be copied, because its slices are replaced whole.
type feedState struct {
	events []Event
	// earlier holds the events from before the watch began, until the feed is read. They
	// may have been withdrawn, and serve only to keep their first sighting.
	earlier      []Event
	err          error // why the state is unknown; nil after a good read
	lastGood     time.Time
	watchedSince time.Time // zero while nobody watches

	exists           bool      // some poll or long poll has had a good answer
	unsupportedSince time.Time // since when every poll has said that there is no such feed
	absent           bool      // they have said so for absentAfter
}

func (s feedState) isUnheard() bool { return errors.Is(s.err, errUnheard) }
func (s feedState) isFailing() bool { return s.err != nil && !s.isUnheard() }

func (c *Client) newFeed(spec Feed) *feed {
	spec.Interval = cmp.Or(max(spec.Interval, 0), defaultPollInterval)
	return &feed{Feed: spec, client: c, pollNow: make(chan struct{}, 1)}
}

func (f *feed) state() feedState {
	f.client.feedMu.Lock()
	defer f.client.feedMu.Unlock()
	return f.feedState
}

func (f *feed) startPollerLocked() {
	f.feedState = feedState{
		earlier: slices.Concat(f.earlier, f.events), err: f.client.wrapError(opWatch, errUnheard),
		lastGood: f.lastGood, exists: f.exists, watchedSince: time.Now(),
	}
	f.cancelPoller = f.client.goInBackground(context.Background(), f.pollUntilDone)
}

func (f *feed) stopPollerLocked() {
	f.cancelPoller(nil)
	if f.watchedSince = (time.Time{}); f.isUnheard() {
		f.err = nil
	}
}

// pollUntilDone is the poller. It has no circuit breaker, and nothing else stops it.
func (f *feed) pollUntilDone(ctx context.Context) {
	defer f.client.transport.CloseIdle() // An idle connection has goroutines too.
	var longPoll sync.WaitGroup
	defer longPoll.Wait()
	if f.Wait != nil {
		longPoll.Go(func() { f.longPollUntilDone(ctx) })
	}
	pace := &pace{usual: f.Interval, interval: f.Interval}
	for ctx.Err() == nil {
		pace.noteSent() // in case the poll fails before it sends anything
		events, err := f.poll(ctx, pace)
		f.change(ctx, func() { f.storeLocked(opWatch, events, err) })
		select {
		case <-time.After(pace.pauseAfter(err)):
		case <-f.pollNow:
		case <-ctx.Done():
		}
	}
}

// poll reads the feed for a watch. Fetch goes on trying through an outage, so poll
// tells the watchers when the answer is overdue.
func (f *feed) poll(ctx context.Context, pace *pace) ([]Event, error) {
	conn := f.client.newUrgentConn(opWatch)
	conn.pace, conn.policy = pace, retry.Policy{MinDelay: f.Interval / 10, MaxDelay: f.Interval / 10, Hedge: f.Interval}
	s, wait := f.state(), f.client.options.BlindAfter
	if s.err == nil {
		wait += time.Until(s.lastGood.Add(f.Interval))
	}
	if len(s.events) == 0 {
		conn.nothing = confirmIdle
	}
	limited, cancel := context.WithTimeoutCause(ctx, pollTimeout, errOwnTimeout)
	defer cancel()
	result := guard.Go(func() ([]Event, error) { return f.read(limited, conn) })
	for ; ; wait = f.Interval {
		select {
		case r := <-result:
			return r.Value, r.Err
		case <-time.After(wait):
			f.change(ctx, func() { f.storeLocked(opWatch, nil, cmp.Or(conn.progress.failure(), ErrTimeout)) })
		}
	}
}

// read returns the feed's events. There may be some beside an error.
func (f *feed) read(ctx context.Context, conn *Conn) ([]Event, error) {
	events, err := f.Poll(ctx, conn)
	switch {
	case len(events) > MaxEvents:
		return nil, overLimit(MaxEvents, "events")
	case err != nil && len(events) == 0 && errors.Is(toError(err), ErrNotFound) && f.client.provider.Vouch != nil:
		return nil, nil // Fetch has confirmed it.
	}
	return f.complete(events), err
}

// change edits the state for the poller whose context this is, and tells the watchers.
// It does nothing once that poller has been stopped, since the feed may have a new one.
func (f *feed) change(ctx context.Context, edit func()) {
	c := f.client
	c.feedMu.Lock()
	before := f.feedState
	if ctx.Err() == nil {
		edit()
	}
	after := f.feedState
	for _, w := range f.watchers {
		signal(w.changed)
	}
	c.feedMu.Unlock()

	if after.isFailing() && !before.isFailing() {
		c.log(ctx, slog.LevelWarn, "event feed blind", after.err, slog.String("feed", f.Name))
	} else if before.isFailing() && !after.isFailing() {
		c.log(ctx, slog.LevelInfo, "event feed recovered", nil, slog.String("feed", f.Name))
	}
}

// storeLocked takes in a reading. Only a good one removes an event.
func (f *feed) storeLocked(op string, events []Event, err error) {
	if err == nil || !errors.Is(toError(err), errors.ErrUnsupported) || f.exists {
		f.unsupportedSince = time.Time{}
	} else if f.unsupportedSince.IsZero() {
		f.unsupportedSince = time.Now()
	}
	f.absent = !f.unsupportedSince.IsZero() && time.Since(f.unsupportedSince) >= absentAfter

	listed := indexEvents(events)
	events = slices.Clip(events)
	for _, old := range f.events {
		switch {
		case listed[old.key()] != nil:
		case err == nil:
			for _, w := range f.watchers {
				w.gone = append(w.gone[max(len(w.gone)-MaxEvents+1, 0):], old)
			}
		case len(events) < MaxEvents:
			events = append(events, old)
		}
	}
	f.events = events

	if err == nil {
		f.err, f.earlier, f.lastGood, f.exists = nil, nil, time.Now(), true
		return
	}
	e := f.client.wrapError(op, err)
	e.Err, f.err = hideContextErr(e.Err), e
}

// longPollUntilDone only wakes the poller, so a long poll that hangs or fails costs
// nothing but time. One that ends at once is repeated after a pause that grows, since a
// server that does not hold it would otherwise make this spin.
func (f *feed) longPollUntilDone(ctx context.Context) {
	const firstPause, maxPause, held = 50 * time.Millisecond, 15 * time.Second, 2 * time.Second
	c := f.client
	for version, pause := "", time.Duration(0); ctx.Err() == nil; {
		start := time.Now()
		var next string
		events, err := guard.Call(func() (events []Event, err error) {
			events, next, err = f.Wait(ctx, c.newUrgentConn(opWatch).asLongPoll(), version)
			return f.complete(events), err
		})
		if err == nil {
			version = next
			f.change(ctx, func() { f.wakeIfNewsLocked(events) })
		}
		if err == nil && time.Since(start) > c.hedgeDelay(held) { // A slow answer was not held.
			pause = 0
		}
		_ = sleep(ctx, pause-time.Since(start))
		pause = min(max(8*pause, firstPause), maxPause)
	}
}

// wakeIfNewsLocked takes a good answer that did not come from the poller.
func (f *feed) wakeIfNewsLocked(events []Event) {
	f.exists = true
	if !slices.EqualFunc(events, f.events, Event.equal) {
		signal(f.pollNow)
	}
}

// signal wakes whoever waits on a channel with a buffer of one, now or next.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// A pace spaces out a watched feed's requests, retries included, so that a failing
// feed sends no more than a healthy one.
//
// Other processes share the service's rate limit. So a 429 doubles the interval, and
// the next try comes at a random part of it, which pulls apart processes that collide.
// Each good poll then takes a little off.
type pace struct {
	usual time.Duration

	mu       sync.Mutex
	interval time.Duration
	lastSent time.Time
}

const (
	maxThrottledInterval = 5 * time.Second
	// maxRetryAfter is the most that the service can delay a poll beyond its interval.
	maxRetryAfter = 2 * time.Second
)

func (p *pace) noteSent() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastSent = time.Now()
}

// pauseAfter returns the time until the next request, given how the last one ended.
func (p *pace) pauseAfter(err error) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		p.interval = max(p.interval*97/100, p.usual)
		return max(p.interval-time.Since(p.lastSent), p.usual/10)
	}
	e := toError(err)
	gap := p.interval + rand.N(p.interval/5+1) // Processes that fail together drift apart.
	if e.Status == http.StatusTooManyRequests && p.usual < maxThrottledInterval {
		p.interval = min(2*p.interval, maxThrottledInterval)
		gap = p.interval/5 + rand.N(p.interval*4/5+1)
	}
	return max(gap-time.Since(p.lastSent), p.usual/10, min(e.RetryAfter, max(p.interval, maxRetryAfter)))
}
