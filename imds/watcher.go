package imds

import (
	"errors"
	"fmt"
	"slices"
)

// A watcher is one Watch loop's view of the feeds. It holds what was last
// delivered, not a queue, so a slow loop costs no memory and delays no poll.
type watcher struct {
	feeds   []*feed
	foreign bool
	wake    chan struct{}

	// Guarded by Client.eventsMu.
	started   bool
	pending   []Event // as last delivered
	delivered map[eventKey]Event
	blind     []bool // by feed, as last delivered
	unsure    bool   // the last update had Err set
	// fleeting holds events that came and went since the last delivery. Past
	// MaxEvents, the oldest are dropped.
	fleeting []Event
}

type eventKey struct{ feed, id string }

func (e Event) key() eventKey { return eventKey{e.Feed, e.ID} }

var errUnheard = fmt.Errorf("%w: no answer yet", ErrUnavailable)

// current reports whether the feed's events may be shown. Those left from an
// earlier watch may not, unless nothing newer can be had.
func (f *feed) current() bool { return f.heard || f.err != nil }

func (w *watcher) wants(e Event) bool { return w.foreign || !e.Foreign }

// noteRemoved is called before the feed takes in the reading that removed them.
func (w *watcher) noteRemoved(f *feed, removed []Event) {
	if !f.current() {
		return
	}
	for _, e := range removed {
		if _, known := w.delivered[e.key()]; !known && w.wants(e) {
			w.fleeting = append(w.fleeting, e)
		}
	}
	if extra := len(w.fleeting) - MaxEvents; extra > 0 {
		w.fleeting = slices.Delete(w.fleeting, 0, extra)
	}
}

// next returns the update to deliver, if there is news or repeat is set. An error
// ends the watch.
func (w *watcher) next(repeat bool) (u Update, news bool, _ error) {
	var pending []Event
	errs, blind := make([]*Error, len(w.feeds)), make([]bool, len(w.feeds))
	unheard, absent, failed := 0, 0, 0
	u.AsOf = w.feeds[0].lastGood
	for i, f := range w.feeds {
		if f.lastGood.Before(u.AsOf) {
			u.AsOf = f.lastGood
		}
		errs[i], blind[i] = f.err, f.err != nil
		switch {
		case !f.current():
			errs[i] = &Error{Cloud: f.cloud, Op: opWatch, Err: errUnheard}
			unheard++
			continue
		case f.err == nil:
		// A feed that has once answered exists, whatever it says now.
		case f.lastGood.IsZero() && errors.Is(f.err, errors.ErrUnsupported):
			absent++
		default:
			failed++
		}
		for _, e := range f.events {
			if w.wants(e) {
				pending = append(pending, e)
			}
		}
	}
	u.Err = joinFeedErrors(w.feeds, errs)
	if absent == len(w.feeds) {
		return Update{}, false, u.Err
	}

	current := w.compare(pending, &u)
	changed := len(u.Added)+len(u.Changed)+len(u.Removed) > 0
	if w.started {
		news = repeat || changed || w.unsure != (u.Err != nil) || !slices.Equal(blind, w.blind)
	} else {
		news = changed || unheard == 0 || failed > 0
	}
	if !news {
		return Update{}, false, nil
	}
	w.started, w.unsure, w.blind = true, u.Err != nil, blind
	w.pending, w.delivered, w.fleeting = pending, current, nil
	u.Pending = cloneEvents(pending)
	return u, true, nil
}

// compare fills in how pending differs from the last delivery, and returns it by
// key.
func (w *watcher) compare(pending []Event, u *Update) map[eventKey]Event {
	current := make(map[eventKey]Event, len(pending))
	for _, e := range pending {
		current[e.key()] = e
	}
	reported := make(map[eventKey]bool)
	for _, e := range w.fleeting {
		if _, back := current[e.key()]; !back && !reported[e.key()] {
			reported[e.key()] = true
			u.Added, u.Removed = append(u.Added, e.clone()), append(u.Removed, e.clone())
		}
	}
	for _, e := range pending {
		if old, known := w.delivered[e.key()]; !known {
			u.Added = append(u.Added, e.clone())
		} else if !e.same(old) {
			u.Changed = append(u.Changed, e.clone())
		}
	}
	for _, e := range w.pending {
		if _, stands := current[e.key()]; !stands {
			u.Removed = append(u.Removed, e.clone())
		}
	}
	return current
}
