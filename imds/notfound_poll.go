package imds

import (
	"context"
	"errors"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/cache"
	"github.com/cloudmeta/cloudmeta/imds/internal/feeds"
)

// This file decides whether a feed's 404 means "no event". Polls are frequent, so
// they share the result of one Provider.Vouch (see notfound.go) for a while.

const (
	// A verdict is renewed in the background before it expires, so that no poll waits.
	verdictRenewedAfter = 45 * time.Second
	verdictValidFor     = time.Minute
	// vouchAgainAfter is the pause after a Vouch that could not read its path.
	vouchAgainAfter = 10 * time.Second
	// While a 404 is distrusted, the pause between checks grows from the first of
	// these to the second.
	minDistrustFor, maxDistrustFor = time.Second, 5 * time.Second
)

// A notFoundVerdict says whether a feed's 404 means "no event".
type notFoundVerdict struct {
	whyUntrusted    error     // nil if a 404 can be trusted
	distrustedSince time.Time // when that began
	assumed         bool      // the check itself failed, so the 404 is believed unconfirmed
}

// pollChecking404 polls a feed, and decides whether a 404 means "no event".
// An event is always believed. A 404 that would remove events makes Vouch run
// again, and is believed unless that finds its path hidden too.
func (c *Client) pollChecking404(ctx context.Context, conn *Conn, f *feed, hasEvents bool) feeds.Reading[Event] {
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

	verdict := c.feedNotFound.Load()
	switch {
	case verdict == nil || time.Until(verdict.Expires) <= 0 || hasEvents && verdict.Value.whyUntrusted == nil:
		err := conn.vouch(ctx)
		if ctx.Err() != nil {
			return feeds.Reading[Event]{Err: ctx.Err()}
		}
		// A proxy may have sent the 404, and stopped hiding paths before Vouch ran.
		// So the feed is read again before its 404 is believed.
		if verdict = c.storeVerdict(err); verdict.Value.whyUntrusted == nil {
			if r, notFound = read(); !notFound {
				return r
			}
		}
	case time.Until(verdict.RefreshAt) <= 0:
		c.refreshInBackground(ctx, &c.feedNotFound, 0, func(ctx context.Context, _ waiter) (any, error) {
			return c.storeVerdict(conn.vouch(ctx)), nil
		})
	}
	return feeds.Reading[Event]{Err: verdict.Value.whyUntrusted, Assumed: verdict.Value.assumed}
}

// storeVerdict turns the outcome of Provider.Vouch into a verdict. Once the path
// has been found hidden, it stays so until it has been read.
func (c *Client) storeVerdict(err error) *cache.Entry[notFoundVerdict] {
	now := time.Now()
	verdict := notFoundVerdict{distrustedSince: now}
	old := c.feedNotFound.Load()
	if old != nil && err != nil && old.Value.whyUntrusted != nil {
		verdict = old.Value
	}
	switch {
	case errors.Is(err, ErrNotFound):
		verdict.whyUntrusted = everythingHidden(err)
	case errors.Is(err, errors.ErrUnsupported):
		verdict.whyUntrusted = err
	case err != nil && old == nil && c.isTokenless():
		// Not even a session token has shown that this is the right cloud.
		e := toError(err)
		e.Err = hideContextErr(e.Err)
		verdict.whyUntrusted = e
	}

	entry := &cache.Entry[notFoundVerdict]{Value: verdict, RefreshAt: now.Add(verdictRenewedAfter), Expires: now.Add(verdictValidFor)}
	if verdict.whyUntrusted != nil {
		entry.Expires = now.Add(min(max(now.Sub(verdict.distrustedSince), minDistrustFor), maxDistrustFor))
	} else if err != nil {
		entry.Value.assumed, entry.RefreshAt = true, now.Add(vouchAgainAfter)
	}
	c.feedNotFound.Store(entry)
	return entry
}
