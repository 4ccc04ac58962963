package imds

import (
	"context"
	"errors"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/cache"
	"github.com/cloudmeta/cloudmeta/imds/internal/feeds"
)

// This file decides whether a feed's 404 means "no event". Polls are frequent, so
// they share one proof (see proof.go) for a while.

const (
	// A proof is renewed in the background before it expires, so that no poll waits.
	proofRenewedAfter = 45 * time.Second
	proofValidFor     = time.Minute
	// proofRetriedAfter is the pause after an attempt that gave no verdict.
	proofRetriedAfter = 10 * time.Second
	// While everything is hidden, the pause grows from the first of these to the second.
	minHiddenFor, maxHiddenFor = time.Second, 5 * time.Second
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
		err := c.vouchQuickly(ctx, conn)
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

// storeIdleVerdict turns the outcome of Provider.Vouch into a verdict. Once the path
// has been found hidden, it stays so until it has been read.
func (c *Client) storeIdleVerdict(err error) *cache.Entry[idleVerdict] {
	now := time.Now()
	verdict := idleVerdict{hiddenSince: now}
	old := c.idleVerdict.Load()
	if old != nil && err != nil && old.Value.hidden != nil {
		verdict = old.Value
	}
	switch {
	case errors.Is(err, ErrNotFound):
		verdict.hidden = allHidden(err)
	case errors.Is(err, errors.ErrUnsupported):
		verdict.hidden = err
	case err != nil && old == nil && c.isTokenless():
		// Not even a session token has shown that this is the right cloud.
		e := toError(err)
		e.Err = hideContextErr(e.Err)
		verdict.hidden = e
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
