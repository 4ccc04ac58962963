package imds

import (
	"context"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/flight"
	"github.com/cloudmeta/cloudmeta/imds/internal/pace"
	"github.com/cloudmeta/cloudmeta/retry"
)

// holdOff makes a new request keep to a Retry-After that an earlier one was given.
// Otherwise callers who leave at once, and ask again, would ignore it.
func (f *fetch) holdOff(ctx context.Context) error {
	lane := f.conn.lane
	if lane.throttled == nil || f.sent.Load() > 0 {
		return nil
	}
	t := lane.throttled.Load()
	if t == nil || time.Until(t.until) <= 0 {
		return nil
	}
	f.conn.flight.Announce(func(p *flight.Progress) { p.Cause, p.Resume = t.cause, t.until })
	defer f.conn.overcome(t.cause)
	return retry.PauseHedge(ctx, func() error { return pace.Sleep(ctx, time.Until(t.until)) })
}

// takeTurn waits for the lane's limits. It returns a slot if the lane has them.
func (f *fetch) takeTurn(ctx context.Context) (slot *pace.Slot, err error) {
	lane := f.conn.lane
	if lane.slots == nil && lane.pacer.Allow(lane.class) {
		return nil, nil
	}
	f.conn.flight.Record(func(p *flight.Progress) { p.Paced = true })
	err = retry.PauseHedge(ctx, func() (err error) {
		if lane.slots != nil {
			if slot, err = lane.slots.Acquire(ctx); err != nil || lane.pacer.Allow(lane.class) {
				return err
			}
		}
		return lane.pacer.Wait(ctx, lane.class, func(until time.Time) {
			// An earlier request may yet be answered, so only a first is sure to wait.
			if f.sent.Load() == 0 {
				f.conn.flight.Announce(func(p *flight.Progress) { p.Paced, p.Resume = true, until })
			}
		})
	})
	if err != nil && slot != nil {
		slot.Release()
	}
	return slot, err
}
