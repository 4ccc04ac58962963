package feeds

import (
	"errors"
	"slices"
	"time"
)

// While a feed is blind, a watch is not shown events that were last listed more than
// recentFor before it began. They may have been withdrawn.
const recentFor = time.Minute

// A Watcher is one loop's view of some feeds. It holds no queue of updates: only what
// it last delivered, and the events that have come and gone since, up to a limit. So
// a slow loop delays no poll.
type Watcher[E any] struct {
	set     *Set[E]
	feeds   []*Store[E]
	wants   func(E) bool
	since   time.Time
	changed chan struct{}

	started   bool       // an update has been delivered
	delivered []keyed[E] // the pending events of the last update
	statuses  []status   // by feed, in the last update
	fleeting  []keyed[E] // events that came and went since the last update
}

// A keyed event has what identifies it among all feeds.
type keyed[E any] struct {
	key   key
	event E
}

type key struct{ feed, id string }

func byKey[E any](events []keyed[E]) map[key]E {
	m := make(map[key]E, len(events))
	for _, k := range events {
		m[k.key] = k.event
	}
	return m
}

// A status says whether a watched feed's state is known.
type status int

const (
	unheard status = iota
	known
	blind
)

// An Update is the state of a watcher's feeds, and how it differs from the last.
type Update[E any] struct {
	Pending, Added, Changed, Removed []E
	Feeds                            []State[E]
	// Absent is set if this machine has none of the feeds. No update follows.
	Absent bool
}

// Watch starts polling the feeds, unless that is going on already. The watcher is
// shown the events for which wants is true. The caller must call Close.
func (s *Set[E]) Watch(feeds []*Store[E], wants func(E) bool) *Watcher[E] {
	w := &Watcher[E]{set: s, feeds: feeds, wants: wants, since: time.Now(), changed: make(chan struct{}, 1)}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range feeds {
		f.watchers[w] = struct{}{}
		if f.poller == nil {
			f.startPollerLocked()
		}
	}
	return w
}

// Close stops the pollers that no other watcher needs, waits for them, and reports
// whether there were any.
func (w *Watcher[E]) Close() (stoppedAny bool) {
	stopped := w.leave()
	for _, p := range stopped {
		p.running.Wait()
	}
	return len(stopped) > 0
}

func (w *Watcher[E]) leave() (stopped []*poller) {
	w.set.mu.Lock()
	defer w.set.mu.Unlock()
	for _, f := range w.feeds {
		delete(f.watchers, w)
		if len(f.watchers) == 0 {
			f.poller.cancel()
			f.poller.blindTimer.Stop()
			stopped, f.poller = append(stopped, f.poller), nil
		}
	}
	return stopped
}

// Changed gets a value when Next may have something new.
func (w *Watcher[E]) Changed() <-chan struct{} { return w.changed }

// Next returns the update to deliver, or false if there is no news. With repeat
// set, it returns an update even if nothing has changed since the last.
func (w *Watcher[E]) Next(repeat bool) (u Update[E], news bool) {
	w.set.mu.Lock()
	defer w.set.mu.Unlock()
	var pending []keyed[E]
	var statuses []status
	u.Absent = true
	allSayUnsupported := true
	for _, f := range w.feeds {
		state, feedStatus := f.stateLocked(), known
		if state.Unheard {
			feedStatus = unheard
		} else if state.Err != nil {
			feedStatus = blind
		}
		u.Feeds, statuses = append(u.Feeds, state), append(statuses, feedStatus)
		u.Absent = u.Absent && f.poller.absent && errors.Is(f.err, errors.ErrUnsupported) // Any read since may say otherwise.
		allSayUnsupported = allSayUnsupported && !f.poller.unsupportedSince.IsZero()
		pending = append(pending, w.visibleLocked(f, f.events)...)
	}
	w.diffLocked(pending, &u)

	news = u.Absent || len(u.Added)+len(u.Changed)+len(u.Removed) > 0
	if w.started {
		news = news || repeat || statusChanged(w.statuses, statuses)
	} else if !allSayUnsupported || time.Since(w.since) >= w.set.config.BlindAfter { // Hold back the first update while every feed says that it is unsupported.
		news = news || !slices.Contains(statuses, unheard) || slices.Contains(statuses, blind)
	}
	if news {
		w.started, w.delivered, w.statuses, w.fleeting = true, pending, statuses, nil
	}
	return u, news
}

// statusChanged reports whether a feed has gone blind or recovered, or the last
// unheard one has answered.
func statusChanged(before, now []status) bool {
	sameBlindness := slices.EqualFunc(before, now, func(a, b status) bool { return (a == blind) == (b == blind) })
	return !sameBlindness || !slices.Contains(now, blind) && slices.Contains(before, unheard) && !slices.Contains(now, unheard)
}

// visibleLocked returns those of a feed's events that the watcher may be shown.
// Events from before the watch wait until the feed has answered or gone blind.
func (w *Watcher[E]) visibleLocked(f *Store[E], events []sighting[E]) (visible []keyed[E]) {
	for _, s := range events {
		recent := f.err == nil || w.since.Sub(s.at) < recentFor
		if w.wants(s.event) && recent && (!f.unheardLocked() || s.at.After(f.poller.since)) {
			visible = append(visible, keyed[E]{key{f.spec.Name, w.set.config.ID(s.event)}, s.event})
		}
	}
	return visible
}

// noteRemovedLocked remembers events that are going before the watcher has
// delivered them. Past MaxEvents, the oldest are dropped.
func (w *Watcher[E]) noteRemovedLocked(f *Store[E], removed []sighting[E]) {
	delivered := byKey(w.delivered)
	for _, k := range w.visibleLocked(f, removed) {
		if _, seen := delivered[k.key]; !seen {
			w.fleeting = append(w.fleeting, k)
		}
	}
	w.fleeting = slices.Delete(w.fleeting, 0, max(len(w.fleeting)-w.set.config.MaxEvents, 0))
}

// diffLocked fills in the pending events, and how they differ from the last update.
func (w *Watcher[E]) diffLocked(pending []keyed[E], u *Update[E]) {
	before, now, reported := byKey(w.delivered), byKey(pending), make(map[key]bool)
	for _, k := range w.fleeting {
		if _, back := now[k.key]; !back && !reported[k.key] {
			reported[k.key] = true
			u.Added, u.Removed = append(u.Added, k.event), append(u.Removed, k.event)
		}
	}
	for _, k := range pending {
		u.Pending = append(u.Pending, k.event)
		if old, seen := before[k.key]; !seen {
			u.Added = append(u.Added, k.event)
		} else if !w.set.config.Equal(k.event, old) {
			u.Changed = append(u.Changed, k.event)
		}
	}
	for _, k := range w.delivered {
		if _, stands := now[k.key]; !stands {
			u.Removed = append(u.Removed, k.event)
		}
	}
}
