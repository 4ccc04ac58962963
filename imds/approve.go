package imds

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// ApproveOptions relax the checks of [Client.Approve].
type ApproveOptions struct {
	// Shared allows an event that names other machines besides this one. They
	// are all released, whether or not they are ready.
	Shared bool
}

// Approve tells the cloud that an event may start now, without waiting for its
// time. Only Azure has this, and the client never does it unasked.
//
// The event is found by its ID, and judged as the client last saw it. The error
// is [ErrNotFound] if it is not pending, and [ErrInvalid] if it is another
// machine's, or is shared and opts does not allow that. An event that has started
// already needs nothing, and gives nil.
func (c *Client) Approve(ctx context.Context, event Event, opts *ApproveOptions) error {
	const op = "approve"
	o := orZero(opts)
	_, err := runUncached(ctx, c, op, func(ctx context.Context) (any, error) {
		if c.provider.Approve == nil {
			return nil, c.unsupported(op)
		}
		w := c.newWaiter(ctx)
		current, err := c.findEvent(ctx, w, op, event.ID)
		switch {
		case err != nil:
			return nil, err
		case current.Foreign || event.Foreign:
			err = fmt.Errorf("%w: event %s is for other machines, not this one", ErrInvalid, current.ID)
		case current.Started:
			return nil, nil
		case !current.Approvable:
			err = fmt.Errorf("%w: event %s cannot be approved", ErrInvalid, current.ID)
		case len(current.Resources) > 1 && !o.Shared:
			err = &Error{
				Err:  fmt.Errorf("%w: event %s names %d machines, and approval releases them all", ErrInvalid, current.ID, len(current.Resources)),
				Hint: "once they are all ready, approve it as shared",
			}
		}
		if err != nil {
			return nil, c.wrapError(op, err)
		}
		return c.do(ctx, w, call{op: op, arg: current.ID, class: c.classes.urgent, work: func(ctx context.Context, conn *Conn) (any, error) {
			return nil, c.provider.Approve(ctx, conn, current)
		}})
	})
	return err
}

// findEvent asks the service only if the client has not seen the event recently.
func (c *Client) findEvent(ctx context.Context, w waiter, op, id string) (Event, error) {
	matches := func(e Event) bool { return strings.EqualFold(e.ID, id) }
	var events []Event
	for _, f := range c.feeds {
		s := f.store.State()
		heardByWatch := !s.WatchedSince.IsZero() && !s.LastGood.Before(s.WatchedSince)
		if heardByWatch || time.Since(s.LastGood) <= f.Interval {
			events = append(events, s.Events...)
		}
	}

	var err error
	if !slices.ContainsFunc(events, matches) {
		events, err = c.readFeeds(ctx, w, op, c.feeds)
	}
	if i := slices.IndexFunc(events, matches); i >= 0 {
		return cloneEvents(events[i:])[0], nil
	}
	if err == nil {
		err = c.wrapError(op, fmt.Errorf("%w: no pending event has the ID %q", ErrNotFound, id))
	}
	return Event{}, err
}
