package imds

import (
	"context"
	"fmt"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/cache"
)

// Shared is for providers. It returns a value that several of their calls need. It
// calls fetch unless the client has a value for key that is newer than maxAge, and
// calls that overlap share one fetch. Errors are not kept.
//
// A negative maxAge is for a fact that never changes: the first value stored is
// kept for the client's life. Any other is cut to the shortest lifetime in
// [CacheOptions]. A key must always be used with the same type, and callers
// must not change the value.
func Shared[T any](ctx context.Context, conn *Conn, key string, maxAge time.Duration, fetch func(context.Context, *Conn) (T, error)) (T, error) {
	value, err := conn.sharedValue(ctx, key, maxAge, asWork(fetch))
	t, ok := value.(T)
	if err == nil && !ok && value != nil {
		err = fmt.Errorf("%w: shared key %q holds a %T, not a %T", ErrInvalid, key, value, t)
	}
	return t, err
}

func (conn *Conn) sharedValue(ctx context.Context, key string, maxAge time.Duration, fetch readFunc[any]) (any, error) {
	cell, lifetimes := conn.client.shared.Cell([]byte(key)), conn.client.options.Cache
	forever, current := maxAge < 0, cell.Fresh
	if forever {
		current = cell.Load
	}
	if e := current(); e != nil {
		return e.Value, nil
	}
	// The flight is named after the key alone, so that different calls share it.
	return conn.doNested(ctx, call{op: "shared", arg: key, class: conn.class, work: func(ctx context.Context, inner *Conn) (any, error) {
		if e := current(); e != nil {
			return e.Value, nil // Another flight ended just before this one began.
		}
		inner.op, inner.history = conn.op, conn.history
		value, err := fetch(ctx, inner)
		if err != nil {
			return nil, err
		}
		e := &cache.Entry[any]{Value: value, RefreshAt: time.Now().Add(min(maxAge, lifetimes.Instance, lifetimes.Network, lifetimes.Tags))}
		if !forever {
			cell.Store(e)
		} else if !cell.StoreIfEmpty(e) {
			value = cell.Load().Value
		}
		return value, nil
	}}, nil)
}
