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
// path that always exists.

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

// An idleProof is the verdict on whether a feed's 404 means "no event".
type idleProof struct {
	hidden      error     // if set, it does not, and this is why
	hiddenSince time.Time // when the path was first found hidden
	assumed     bool      // the path could not be read, which is no reason to doubt a feed
}

// readConfirmingIdle polls a feed, and decides whether a 404 means that it is idle.
// A served event needs no proof. A 404 that would remove events needs a new one.
func (c *Client) readConfirmingIdle(ctx context.Context, conn *Conn, f *feed, hasEvents bool) feeds.Reading[Event] {
	read := func() (_ feeds.Reading[Event], notFound bool) {
		events, err := f.Poll(ctx, conn)
		if err == nil {
			return feeds.Reading[Event]{Events: events}, false
		}
		e := toError(err)
		return feeds.Reading[Event]{Events: events, Err: e}, c.provider.Vouch != nil && errors.Is(e, ErrNotFound)
	}
	r, notFound := read()
	if !notFound {
		return r
	}

	proof := c.idleProof.Load()
	switch {
	case proof == nil || time.Until(proof.Expires) <= 0 || hasEvents && proof.Value.hidden == nil:
		bounded, cancel := context.WithTimeout(ctx, max(proofWithin, 2*c.usualLatency(f.class)))
		defer cancel()
		err := c.vouch(bounded, waiter{}, conn.op)
		if ctx.Err() != nil {
			return feeds.Reading[Event]{Err: ctx.Err()}
		}
		// The first 404 may be from before a recovery, so only a new one counts.
		if proof = c.storeIdleProof(err); proof.Value.hidden == nil {
			if r, notFound = read(); !notFound {
				return r
			}
		}
	case time.Until(proof.RefreshAt) <= 0:
		c.refreshInBackground(ctx, &c.idleProof, 0, func(ctx context.Context, w waiter) (any, error) {
			return c.storeIdleProof(c.vouch(ctx, w, conn.op)), nil
		})
	}
	return feeds.Reading[Event]{Err: proof.Value.hidden, Assumed: proof.Value.assumed}
}

func (c *Client) vouch(ctx context.Context, w waiter, op string) error {
	_, err := c.do(ctx, w, call{op: op, class: c.classes.idleProof, work: func(ctx context.Context, conn *Conn) (any, error) {
		return nil, c.provider.Vouch(ctx, conn)
	}})
	return err
}

// storeIdleProof turns the outcome of Provider.Vouch into a verdict. Once the path
// has been found hidden, it stays so until it has been read.
func (c *Client) storeIdleProof(err error) *cache.Entry[idleProof] {
	now := time.Now()
	proof := idleProof{hiddenSince: now}
	if old := c.idleProof.Load(); old != nil && err != nil && old.Value.hidden != nil {
		proof = old.Value
	}
	switch {
	case errors.Is(err, ErrNotFound):
		e := toError(err)
		e.Err = fmt.Errorf("%w: even a path that always exists is hidden", ErrDenied)
		proof.hidden = e
	case errors.Is(err, errors.ErrUnsupported):
		proof.hidden = err
	}

	entry := &cache.Entry[idleProof]{Value: proof, RefreshAt: now.Add(proofRenewedAfter), Expires: now.Add(proofValidFor)}
	if proof.hidden != nil {
		entry.Expires = now.Add(min(max(now.Sub(proof.hiddenSince), minHiddenFor), maxHiddenFor))
	} else if err != nil {
		entry.Value.assumed, entry.RefreshAt = true, now.Add(proofRetriedAfter)
	}
	c.idleProof.Store(entry)
	return entry
}
