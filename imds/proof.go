package imds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// A service answers 404 when it has no event, role or user data. A proxy that hides
// everything answers 404 too. This file tells the two apart, by having Provider.Vouch
// read a path that always exists. Only a 404 on that path makes the first 404 a
// failure: if the path is merely broken or slow, the first is believed.

// proofWithin is how long a read or a poll waits for a proof, unless the service is slow
// all round. A feed's next poll must not be late.
const proofWithin = 500 * time.Millisecond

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
