package imds

import (
	"context"

	"github.com/cloudmeta/cloudmeta/imds/internal/feeds"
)

// pollForWatch is what a feed's poller calls. It has no deadline, and passes each
// failure or silence to onTrouble while it goes on trying.
func (c *Client) pollForWatch(ctx context.Context, f *feed, onTrouble func(error)) error {
	w := waiter{}.reporting(func(err error) { onTrouble(c.wrapError(opWatch, err)) })
	_, err := c.poll(ctx, w, opWatch, f)
	return err
}

// poll reads a feed once, updates its state, and returns the events that it read.
// There may be some beside an error.
func (c *Client) poll(ctx context.Context, w waiter, op string, f *feed) ([]Event, error) {
	return typed[[]Event](c.do(ctx, w, call{op: op, arg: f.Name, class: f.class, work: func(ctx context.Context, conn *Conn) (any, error) {
		return f.store.Read(func(hasEvents bool) feeds.Reading[Event] {
			r := c.pollChecking404(ctx, conn, f, hasEvents)
			r.Events, r.Err = limitEvents(r.Events, r.Err)
			p, _ := conn.flight.Progress()
			r.LastRequest = p.LastSent
			return r
		})
	}}))
}

// longPoll returns when the feed differs from version. Its caller updates the state.
func (c *Client) longPoll(ctx context.Context, f *feed, version string) ([]Event, string, error) {
	type answer struct {
		events  []Event
		version string
	}
	a, err := typed[answer](c.do(ctx, waiter{}, call{op: opWatch, arg: f.Name, class: c.classes.longPoll, work: func(ctx context.Context, conn *Conn) (any, error) {
		events, next, err := f.Wait(ctx, conn, version)
		events, err = limitEvents(events, err)
		return answer{events, next}, err
	}}))
	return a.events, a.version, err
}

func limitEvents(events []Event, err error) ([]Event, error) {
	if len(events) > MaxEvents {
		return nil, overLimit(MaxEvents, "events")
	}
	return events, err
}
