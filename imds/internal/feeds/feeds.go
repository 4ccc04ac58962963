// Package feeds keeps the state of a client's event feeds: it polls them while
// anyone watches, and works out what each watcher has not yet seen.
//
// It knows nothing of HTTP or of what an event holds. A feed is blind while its
// state is unknown, because its polls fail or go unanswered.
package feeds

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Config tells a Set how to treat events of type E, and what the client allows.
type Config[E any] struct {
	// ID returns an event's ID, which is unique within its feed.
	ID func(E) string
	// Equal reports whether an event is unchanged.
	Equal func(a, b E) bool
	// Complete fills in newly read events from the feed's known ones. ReadRecently
	// is set if the feed was read shortly before, so that an unknown event is new.
	Complete func(feed string, read, known []E, readRecently bool) []E
	// MaxEvents bounds the events that a feed or a watcher holds.
	MaxEvents int

	// BlindAfter is how long past its due time a feed may go without a good read.
	// ErrOverdue is then the feed's error, if its poll has met no other.
	BlindAfter time.Duration
	ErrOverdue error
	// Go starts a goroutine whose context ends when the client closes, or reports
	// false if it has closed.
	Go func(func(context.Context)) bool
	// OnChange is told when a watched feed goes blind, and with a nil error when
	// it recovers. No lock is held.
	OnChange func(ctx context.Context, feed string, err error)
}

// A Spec says how to read one feed.
type Spec[E any] struct {
	Name     string
	Interval time.Duration
	// Poll reads the feed through [Store.Read]. It retries until it has an answer or
	// ctx ends, and meanwhile passes each failure or silence to onTrouble.
	Poll func(ctx context.Context, onTrouble func(error)) error
	// LongPoll, if set, returns when the feed differs from version.
	LongPoll func(ctx context.Context, version string) (events []E, newVersion string, err error)
	// Latency returns how long a poll has lately taken.
	Latency func() time.Duration
	// SpendBudget pays for an early poll, or reports false.
	SpendBudget func() bool
}

// A Set is a client's feeds. It is safe for concurrent use once they are added.
type Set[E any] struct {
	config Config[E]
	feeds  []*Store[E]

	// mu guards the state of every feed, poller and watcher in the set. There is
	// one lock so that a watcher sees all its feeds at a single moment.
	mu sync.Mutex
	// serverIsConcurrent is set while polls are being answered beside long polls.
	serverIsConcurrent bool
}

// NewSet returns a set with no feeds.
func NewSet[E any](config Config[E]) *Set[E] { return &Set[E]{config: config} }

// Add adds a feed. It starts no goroutine.
func (s *Set[E]) Add(spec Spec[E]) *Store[E] {
	f := &Store[E]{spec: spec, set: s, watchers: make(map[*Watcher[E]]struct{})}
	s.feeds = append(s.feeds, f)
	return f
}

// A Store holds what the client knows of one feed. Polls, long polls and
// one-off reads race to update it.
type Store[E any] struct {
	spec Spec[E]
	set  *Set[E]

	events      []sighting[E] // replaced whole, never changed in place
	revision    uint64        // counts changes of events
	lastGood    time.Time
	lastRequest time.Time
	exists      bool  // the service has shown that this machine has the feed
	err         error // why the state is unknown; nil after a good read
	watchers    map[*Watcher[E]]struct{}
	poller      *poller // nil while nobody watches
}

// A sighting is an event, and when the service last listed it.
type sighting[E any] struct {
	event E
	at    time.Time
}

func eventsOf[E any](sightings []sighting[E]) []E {
	var events []E
	for _, s := range sightings {
		events = append(events, s.event)
	}
	return events
}

// State is a copy of what is known about a feed.
type State[E any] struct {
	Name         string
	Events       []E       // as last known
	LastGood     time.Time // zero if no read has succeeded
	WatchedSince time.Time // zero if nobody is watching
	Err          error     // why the feed is blind, or else why the last one-off read failed
	Unheard      bool      // it is watched, and has neither answered nor gone blind yet
	Exists       bool      // the service has shown that this machine has the feed
}

// State returns the feed's state.
func (f *Store[E]) State() State[E] {
	f.set.mu.Lock()
	defer f.set.mu.Unlock()
	return f.stateLocked()
}

func (f *Store[E]) stateLocked() State[E] {
	s := State[E]{Name: f.spec.Name, Events: eventsOf(f.events), LastGood: f.lastGood, Err: f.err, Unheard: f.unheardLocked(), Exists: f.exists}
	if f.poller != nil {
		s.WatchedSince = f.poller.since
	}
	return s
}

func (f *Store[E]) unheardLocked() bool { return f.poller != nil && !f.poller.heard && f.err == nil }

// SetErr records the failure of a one-off read. It does nothing to a watched feed,
// because one caller's short deadline says nothing about what a watcher can see.
func (f *Store[E]) SetErr(err error) {
	f.set.mu.Lock()
	defer f.set.mu.Unlock()
	if f.poller == nil {
		f.err = err
	}
}

// A Reading is the outcome of one read of a feed. It may have events and an error.
type Reading[E any] struct {
	Events []E
	Err    error
	// Assumed is set if "no events" rests on a 404 that could not be confirmed.
	Assumed bool
	// LastRequest is when the read last sent a request, if it sent any.
	LastRequest time.Time
}

// Read calls read, takes the reading into the feed's state, and returns its events
// as completed. HasEvents tells read that an empty answer would remove some.
//
// Reads overlap, and their answers can arrive out of order. One that disagrees
// with a change made since it began may be the older of the two, and could bring
// back a withdrawn event or withdraw a new one. Read repeats such a read.
func (f *Store[E]) Read(read func(hasEvents bool) Reading[E]) ([]E, error) {
	for {
		revision, hasEvents := f.currentRevision()
		r := read(hasEvents)
		if events, ok := f.apply(r, revision); ok {
			return events, r.Err
		}
	}
}

func (f *Store[E]) currentRevision() (revision uint64, hasEvents bool) {
	f.set.mu.Lock()
	defer f.set.mu.Unlock()
	return f.revision, len(f.events) > 0
}

// apply takes in a reading that began at the given revision. It reports false,
// and changes no event, if another read has overtaken it.
func (f *Store[E]) apply(r Reading[E], revision uint64) (read []E, ok bool) {
	config, now := &f.set.config, time.Now()
	var recovered *poller
	defer func() {
		if recovered != nil {
			config.OnChange(recovered.ctx, f.spec.Name, nil)
		}
	}()
	f.set.mu.Lock()
	defer f.set.mu.Unlock()
	if r.LastRequest.After(f.lastRequest) {
		f.lastRequest = r.LastRequest
	}
	if r.Err != nil && len(r.Events) == 0 {
		return nil, true
	}

	readRecently := now.Sub(f.lastGood) <= f.spec.Interval+config.BlindAfter
	read = config.Complete(f.spec.Name, r.Events, eventsOf(f.events), readRecently)
	events, missing := f.compareLocked(read, now)
	if r.Err != nil { // Only a good read removes an event.
		events, missing = append(events, missing...), nil
		events = events[:min(len(events), config.MaxEvents)]
	}
	if !slices.EqualFunc(events, f.events, func(a, b sighting[E]) bool { return config.Equal(a.event, b.event) }) {
		if revision != f.revision {
			return nil, false
		}
		f.revision++
		for w := range f.watchers {
			w.noteRemovedLocked(f, missing)
		}
	}
	f.events, f.exists = events, f.exists || !r.Assumed
	if r.Err == nil {
		if f.err != nil {
			recovered = f.poller
		}
		f.lastGood, f.err = now, nil
		f.poller.noteGoodReadLocked(f.spec.Interval + config.BlindAfter)
	}
	f.wakeWatchersLocked()
	return read, true
}

// compareLocked returns the events that were just read, and the known ones that
// are not among them.
func (f *Store[E]) compareLocked(read []E, now time.Time) (listed, missing []sighting[E]) {
	ids := make(map[string]bool, len(read))
	for _, e := range read {
		listed, ids[f.set.config.ID(e)] = append(listed, sighting[E]{e, now}), true
	}
	for _, s := range f.events {
		if !ids[f.set.config.ID(s.event)] {
			missing = append(missing, s)
		}
	}
	return listed, missing
}

func (f *Store[E]) wakeWatchersLocked() {
	for w := range f.watchers {
		signal(w.changed)
	}
}

// signal wakes whoever waits on a channel with a buffer of one, now or next.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
