package imds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/cache"
	"github.com/cloudmeta/cloudmeta/imds/internal/feeds"
)

// A service answers 404 when it has no event, role or user data. A proxy that hides
// everything answers 404 too. This file tells the two apart, by having Provider.Vouch
// read a path that always exists. Only a 404 on that path makes the first 404 a
// failure: if the path is merely broken or slow, the first is believed.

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

// withProof makes a read, which may be nil, fail if it finds nothing only because
// everything is hidden. An answer that has something in it needs no proof.
func withProof[T any](c *Client, read func(context.Context, *Conn) (T, error), foundNothing func(T, error) bool) func(context.Context, *Conn) (T, error) {
	if read == nil {
		return nil
	}
	return func(ctx context.Context, conn *Conn) (T, error) {
		value, err := read(ctx, conn)
		if foundNothing(value, err) {
			err = cmp.Or(c.refuteAbsence(ctx, conn), err)
		}
		return value, err
	}
}

func isNotFound[T any](_ T, err error) bool { return errors.Is(err, ErrNotFound) }

// refuteAbsence returns an error if even the path that always exists is missing.
// Any other trouble with that path is no reason to doubt a read.
func (c *Client) refuteAbsence(ctx context.Context, conn *Conn) error {
	if c.provider.Vouch == nil {
		return nil
	}
	if err := c.vouchQuickly(ctx, conn); errors.Is(err, ErrNotFound) {
		return allHidden(err)
	}
	return nil
}

func allHidden(notFound error) error {
	e := toError(notFound)
	e.Err = fmt.Errorf("%w: even a path that always exists is hidden", ErrDenied)
	return e
}

func (c *Client) vouchQuickly(ctx context.Context, conn *Conn) error {
	ctx, cancel := context.WithTimeout(ctx, max(proofWithin, 2*c.usualLatency(conn.class)))
	defer cancel()
	return c.vouch(ctx, waiter{}, conn.op)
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
