package imds

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/cache"
	"github.com/cloudmeta/cloudmeta/imds/internal/feeds"
)

// Some feeds answer 404 when they have no event. A proxy that hides everything
// answers 404 too. This file tells the two apart, by having Provider.Vouch read a
// path that always exists. Only a 404 on that path makes the feed's 404 a failure:
// if the path is merely broken or slow, the feed is believed.

const (
	// A proof is renewed in the background before it expires, so that no poll waits.
	proofRenewedAfter = 45 * time.Second
	proofValidFor     = time.Minute
	// proofRetriedAfter is the pause after an attempt that gave no verdict.
	proofRetriedAfter = 10 * time.Second
	// While everything is hidden, the pause grows from the first of these to the second.
	minHiddenFor, maxHiddenFor = time.Second, 5 * time.Second
	// proofWithin is how long a poll waits for a proof, unless the service is slow
	// all round. The feed's next poll must not be late.
	proofWithin = 500 * time.Millisecond
)

// An idleVerdict says whether a feed's 404 means "no event".
type idleVerdict struct {
	hidden      error     // why a 404 cannot be trusted, or nil
	hiddenSince time.Time // when the path was first found hidden
	assumed     bool      // the path could not be read, which is no reason to doubt a feed
}

// readConfirmingIdle polls a feed, and decides whether a 404 means that it is idle.
// A served event needs no proof. A 404 that would remove events makes Vouch run
// again, and is believed unless that finds its path hidden too.
func (c *Client) readConfirmingIdle(ctx context.Context, conn *Conn, f *feed, hasEvents bool) feeds.Reading[Event] {
	read := func() (_ feeds.Reading[Event], notFound bool) {
		events, err := f.Poll(ctx, conn)
		if err == nil {
			return feeds.Reading[Event]{Events: events}, false
		}
		e := toError(err)
		return feeds.Reading[Event]{Events: events, Err: e}, c.provider.Vouch != nil && len(events) == 0 && errors.Is(e, ErrNotFound)
	}
	r, notFound := read()
	if !notFound {
		return r
	}

	verdict := c.idleVerdict.Load()
	switch {
	case verdict == nil || time.Until(verdict.Expires) <= 0 || hasEvents && verdict.Value.hidden == nil:
		bounded, cancel := context.WithTimeout(ctx, max(proofWithin, 2*c.usualLatency(f.class)))
		defer cancel()
		err := c.vouch(bounded, waiter{}, conn.op)
		if ctx.Err() != nil {
			return feeds.Reading[Event]{Err: ctx.Err()}
		}
		// The first 404 may be from before a recovery, so only a new one counts.
		if verdict = c.storeIdleVerdict(err); verdict.Value.hidden == nil {
			if r, notFound = read(); !notFound {
				return r
			}
		}
	case time.Until(verdict.RefreshAt) <= 0:
		c.refreshInBackground(ctx, &c.idleVerdict, 0, func(ctx context.Context, w waiter) (any, error) {
			return c.storeIdleVerdict(c.vouch(ctx, w, conn.op)), nil
		})
	}
	return feeds.Reading[Event]{Err: verdict.Value.hidden, Assumed: verdict.Value.assumed}
}

func (c *Client) vouch(ctx context.Context, w waiter, op string) error {
	_, err := c.do(ctx, w, call{op: op, class: c.classes.idleProof, work: func(ctx context.Context, conn *Conn) (any, error) {
		return nil, c.provider.Vouch(ctx, conn)
	}})
	return err
}

// storeIdleVerdict turns the outcome of Provider.Vouch into a verdict. Once the path
// has been found hidden, it stays so until it has been read.
func (c *Client) storeIdleVerdict(err error) *cache.Entry[idleVerdict] {
	now := time.Now()
	verdict := idleVerdict{hiddenSince: now}
	if old := c.idleVerdict.Load(); old != nil && err != nil && old.Value.hidden != nil {
		verdict = old.Value
	}
	switch {
	case errors.Is(err, ErrNotFound):
		e := toError(err)
		e.Err = fmt.Errorf("%w: even a path that always exists is hidden", ErrDenied)
		verdict.hidden = e
	case errors.Is(err, errors.ErrUnsupported):
		verdict.hidden = err
	}

	entry := &cache.Entry[idleVerdict]{Value: verdict, RefreshAt: now.Add(proofRenewedAfter), Expires: now.Add(proofValidFor)}
	if verdict.hidden != nil {
		entry.Expires = now.Add(min(max(now.Sub(verdict.hiddenSince), minHiddenFor), maxHiddenFor))
	} else if err != nil {
		entry.Value.assumed, entry.RefreshAt = true, now.Add(proofRetriedAfter)
	}
	c.idleVerdict.Store(entry)
	return entry
}
