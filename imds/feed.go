package imds

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"
)

// A feed is what the client knows of one of its provider's feeds. Events and
// all watchers share it.
type feed struct {
	Feed
	cloud Cloud
	lane  *lane

	// Guarded by Client.eventsMu.
	events   []Event // replaced whole, never changed in place
	revision uint64  // counts changes of events
	lastGood time.Time
	err      *Error // why the state is unknown; nil after a good read
	heard    bool   // there has been a good read since polling began
	watchers map[*watcher]struct{}
	poller   *poller // nil while nobody watches
}

func (c *Client) newFeed(f Feed) *feed {
	f.Interval = cmp.Or(max(f.Interval, 0), 5*time.Second)
	lane := c.lanes.poll
	lane.maxWait = max(lane.maxWait, f.Interval)
	lane.latency = new(atomic.Int64)
	return &feed{Feed: f, cloud: c.provider.Cloud, lane: &lane, watchers: make(map[*watcher]struct{})}
}

// chooseFeeds returns the named feeds, or all if none is named.
func (c *Client) chooseFeeds(op string, names []string) ([]*feed, error) {
	if len(c.feeds) == 0 {
		return nil, c.unsupported(op)
	}
	var known []string
	var chosen []*feed
	for _, f := range c.feeds {
		known = append(known, f.Name)
		if len(names) == 0 || slices.Contains(names, f.Name) {
			chosen = append(chosen, f)
		}
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, c.fail(op, fmt.Errorf("%w: no feed %q; this cloud has %q", ErrInvalid, name, known))
		}
	}
	return chosen, nil
}

// A reading is the outcome of one read of a feed.
type reading struct {
	revision uint64 // the feed's when the read began
	events   []Event
	err      error
}

func (c *Client) revision(f *feed) uint64 {
	c.eventsMu.Lock()
	defer c.eventsMu.Unlock()
	return f.revision
}

// pollCall reads the feed once. Its value is the feed's events as they then
// stand, which it may give even with an error.
func (c *Client) pollCall(op string, f *feed) call {
	return call{op: op, arg: f.Name, lane: f.lane, work: func(ctx context.Context, conn *Conn) (any, error) {
		for {
			r := reading{revision: c.revision(f)}
			r.events, r.err = c.readFeed(ctx, conn, f)
			if events, overtaken, err := c.apply(ctx, f, r); !overtaken {
				return events, err
			}
		}
	}}
}

// apply takes a reading into the feed's state, and returns the events that it
// vouches for.
//
// Reads overlap, and their answers can cross. One that disagrees with a change
// made since it began may be the older of the two, and could bring back a
// withdrawn event or withdraw a new one. It is overtaken, and must be repeated.
func (c *Client) apply(ctx context.Context, f *feed, r reading) (_ []Event, overtaken bool, _ error) {
	if len(r.events) > MaxEvents {
		return nil, false, overLimit(MaxEvents, "events")
	}
	if r.err != nil && len(r.events) == 0 {
		return nil, false, r.err
	}
	recovered := false
	defer func() {
		if recovered {
			c.log(ctx, slog.LevelInfo, "event feed recovered", nil, slog.String("feed", f.Name))
		}
	}()
	c.eventsMu.Lock()
	defer c.eventsMu.Unlock()

	now := time.Now()
	read, missing := f.merge(r.events, now, now.Sub(f.lastGood) <= f.Interval+c.blindAfter)
	events := read
	if r.err != nil {
		// Only a good read removes an event.
		events, missing = slices.Concat(read, missing), nil
		events = events[:min(len(events), MaxEvents)]
	}
	changed := !slices.EqualFunc(events, f.events, Event.same)
	if changed && r.revision != f.revision {
		return nil, true, nil
	}
	wake := changed
	if changed {
		f.revision++
		for w := range f.watchers {
			w.noteRemoved(f, missing)
		}
	}
	f.events = events
	if r.err == nil {
		recovered = f.err != nil && f.poller != nil
		wake = wake || !f.heard || f.err != nil
		f.lastGood, f.heard, f.err = now, true, nil
	}
	if wake {
		f.wakeWatchers()
	}
	return read, false, r.err
}

// merge completes newly read events from what is known of them, and returns the
// known ones that are missing. Attentive says that the feed was read shortly
// before, so that a new event has only just appeared.
func (f *feed) merge(read []Event, now time.Time, attentive bool) (events, missing []Event) {
	if len(read) == 0 {
		return nil, f.events
	}
	known := make(map[string]*Event, len(f.events))
	for i := range f.events {
		known[f.events[i].ID] = &f.events[i]
	}
	seen := make(map[string]bool, len(read))
	for _, e := range read {
		e.Kind, e.Feed, e.FirstSeen = cmp.Or(e.Kind, KindOther), f.Name, now
		e.ID = labelValue(cmp.Or(e.ID, f.Name+"-"+cmp.Or(e.Code, string(e.Kind))))
		if seen[e.ID] {
			continue
		}
		seen[e.ID] = true
		old := known[e.ID]
		if old != nil {
			e.FirstSeen = old.FirstSeen
		}
		switch {
		case !e.Estimated:
		case old != nil:
			e.NotBefore, e.Estimated = old.NotBefore, old.Estimated
		case !attentive:
			e.NotBefore, e.Estimated = time.Time{}, false
		}
		events = append(events, e)
	}
	for _, e := range f.events {
		if !seen[e.ID] {
			missing = append(missing, e)
		}
	}
	return events, missing
}

func (f *feed) wakeWatchers() {
	for w := range f.watchers {
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
}
