package imds

import (
	"context"

	"github.com/cloudmeta/cloudmeta/imds/internal/feeds"
)

// poll reads a feed once, updates its state, and returns the events that it read.
// There may be some beside an error.
func (c *Client) poll(ctx context.Context, w waiter, op string, f *feed) ([]Event, error) {
	return typed[[]Event](c.do(ctx, w, call{op: op, arg: f.Name, class: f.class, work: func(ctx context.Context, conn *Conn) (any, error) {
		return f.state.Read(func(hasEvents bool) feeds.Reading[Event] {
			r := c.readConfirmingIdle(ctx, conn, f, hasEvents)
			r.Events, r.Err = limitEvents(r.Events, r.Err)
			p, _ := conn.flight.Progress()
			r.LastRequest = p.LastSent
			return r
		})
	}}))
}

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
