package imds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// A service answers 404 when it has no event, role or user data. So does a proxy that
// hides everything. To tell the two apart, the client calls Provider.Vouch, which reads
// a path that always exists. If that is a 404 too, the first 404 is a failure. If the
// path is only broken or slow, the first 404 is believed.

// vouchTimeout is how long a read or a poll waits for Vouch, unless the service is slow
// all round. It is short because a feed's next poll must not be late.
const vouchTimeout = 500 * time.Millisecond

// vouchRepeatAfter is how soon a watch repeats Vouch's request when the budget is empty.
const vouchRepeatAfter = 3 * time.Second

// withNotFoundCheck makes a read, which may be nil, check for a proxy before it
// returns ErrNotFound.
func withNotFoundCheck[T any](read readFunc[T]) readFunc[T] {
	if read == nil {
		return nil
	}
	return func(ctx context.Context, conn *Conn) (T, error) {
		value, err := read(ctx, conn)
		if errors.Is(err, ErrNotFound) {
			err = cmp.Or(conn.checkForProxy(ctx), err)
		}
		return value, err
	}
}

// checkForProxy returns an error if even the path that always exists is missing.
func (conn *Conn) checkForProxy(ctx context.Context) error {
	if conn.client.provider.Vouch == nil {
		return nil
	}
	if err := conn.vouch(ctx); errors.Is(err, ErrNotFound) {
		return everythingHidden(err)
	}
	return nil
}

func everythingHidden(notFound error) error {
	e := toError(notFound)
	e.Err = fmt.Errorf("%w: even a path that always exists is hidden", ErrDenied)
	return e
}

// vouch calls Provider.Vouch, and waits for it only briefly.
func (conn *Conn) vouch(ctx context.Context) error {
	c := conn.client
	ctx, cancel := context.WithTimeout(ctx, max(vouchTimeout, 2*c.usualLatency(conn.class)))
	defer cancel()
	_, err := c.do(ctx, waiter{}, call{op: conn.op, class: c.classes.vouch, work: func(ctx context.Context, conn *Conn) (any, error) {
		return nil, c.provider.Vouch(ctx, conn)
	}})
	return err
}
