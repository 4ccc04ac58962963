package imds

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// vouchWithin is how long a poll waits for Provider.Vouch, which otherwise goes on
// in the background. The feed's next poll must not be late.
const vouchWithin = 500 * time.Millisecond

// readFeed polls a feed, and decides whether its absence means that it is idle.
func (c *Client) readFeed(ctx context.Context, conn *Conn, f *feed) ([]Event, error) {
	absent := func(err error) bool { return c.provider.Vouch != nil && errors.Is(err, ErrNotFound) }
	events, err := f.Poll(ctx, conn)
	if !absent(err) {
		f.vouching.Store(nil)
		return events, err
	}
	c.eventsMu.Lock()
	removes := len(f.events) > 0
	c.eventsMu.Unlock()
	if !removes && c.vouched.held.Load() != nil {
		return nil, nil
	}

	r := f.vouching.Load()
	if r == nil || r.ended() && r.failure() != nil {
		r = c.vouched.refresh(ctx, c, c.vouchCall(conn.op), 0)
		f.vouching.Store(r)
	}
	patience := vouchWithin - time.Since(r.started)
	select {
	case <-r.done:
	case <-time.After(patience):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	switch ended, why := r.ended(), r.failure(); {
	case ended && why == nil:
		f.vouching.Store(nil)
	case why != nil && (removes || !transient(why)):
		return nil, why
	case removes:
		return nil, fmt.Errorf("%w: the event's end is not confirmed", ErrTimeout)
	case patience <= 0:
		return nil, nil // trouble on some other path is no reason to call an idle feed blind
	}
	// The first answer is old by now, and may be from before a recovery.
	if events, err = f.Poll(ctx, conn); absent(err) {
		return nil, nil
	}
	return events, err
}

func (c *Client) vouchCall(op string) call {
	return call{op: op, arg: "vouch", lane: &c.lanes.vouch, work: func(ctx context.Context, conn *Conn) (any, error) {
		err := c.provider.Vouch(ctx, conn)
		if err == nil {
			c.vouched.held.Store(&held[any]{})
		}
		return nil, err
	}}
}
