package imds

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// vouchWithin is how long a poll waits for Provider.Vouch, unless the service is
	// slow all round. The feed's next poll must not be late.
	vouchWithin = 500 * time.Millisecond
	// vouchAgainAfter spaces out tries that bring no verdict.
	vouchAgainAfter = time.Minute
)

// readFeed polls a feed, and decides whether its absence means that it is idle.
func (c *Client) readFeed(ctx context.Context, conn *Conn, f *feed) ([]Event, error) {
	absent := func(err error) bool { return c.provider.Vouch != nil && errors.Is(err, ErrNotFound) }
	events, err := f.Poll(ctx, conn)
	if !absent(err) {
		return events, err
	}
	c.eventsMu.Lock()
	settled := len(f.events) == 0 && (c.vouched || time.Now().Before(c.vouchAt))
	c.eventsMu.Unlock()
	if settled {
		return nil, nil
	}
	if err := c.veto(ctx, conn.op, max(vouchWithin, 2*time.Duration(f.lane.latency.Load()))); err != nil {
		return nil, err
	}
	// The first answer is old by now, and may be from before a recovery.
	if events, err = f.Poll(ctx, conn); absent(err) {
		return nil, nil
	}
	return events, err
}

// veto returns an error if the service hides even what always exists. Any other
// trouble on that path is no reason to doubt a feed.
func (c *Client) veto(ctx context.Context, op string, within time.Duration) error {
	bounded, cancel := context.WithTimeout(ctx, within)
	defer cancel()
	_, err := c.do(bounded, time.Time{}, call{op: op, lane: &c.lanes.vouch, work: func(ctx context.Context, conn *Conn) (any, error) {
		return nil, c.provider.Vouch(ctx, conn)
	}})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	c.eventsMu.Lock()
	defer c.eventsMu.Unlock()
	if !errors.Is(err, ErrNotFound) && !errors.Is(err, errors.ErrUnsupported) {
		c.vouched, c.vouchAt = c.vouched || err == nil, time.Now().Add(vouchAgainAfter)
		return nil
	}
	c.vouched, c.vouchAt = false, time.Time{}
	e := asError(err)
	if errors.Is(err, ErrNotFound) {
		e.Err = fmt.Errorf("%w: even a path that always exists is hidden", ErrDenied)
	}
	return e
}
