package imds

import (
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/flight"
)

// A Conn is a provider's link to its client during one call. It is safe for
// concurrent use, and must not be kept after the call returns.
type Conn struct {
	client *Client
	op     string
	lane   *lane
	flight *flight.Flight

	silence       *silence // set while a session is being opened
	awaitIdentity bool     // ErrNoIdentity is retried
}

// Host returns the machine's root file system, which is nil for the real one.
// It reports false if the machine must not be searched, because the client has
// been pointed at another endpoint.
func (conn *Conn) Host() (root fs.FS, ok bool) {
	return conn.client.host, !conn.client.overridden
}

// A Request is sent by [Fetch]. It must be safe to send more than once, even
// at the same time.
type Request struct {
	// Method is GET by default.
	Method string
	// Path is from the service's root, and is not escaped. A "." or ".." segment
	// is ErrInvalid.
	Path   string
	Query  url.Values
	Header http.Header
	Body   []byte

	// AllowEmpty accepts an answer with no body, which is otherwise malformed.
	AllowEmpty bool
	// Raw accepts any body at all, even a web page.
	Raw bool
	// Check, if set, sees each answer first, whatever its status. It returns an
	// error, usually from Response.Fail, where the cloud departs from the usual
	// meaning of a status, and otherwise nil.
	Check func(*Response) error
}

// maxShared bounds the keys of Shared, which a provider might take from input.
const maxShared = 256

// Shared returns a value that several of a provider's calls need. It calls
// fetch unless the client has a value for key that is newer than maxAge, and
// calls that overlap share one fetch. Errors are not kept.
//
// A negative maxAge is for a fact that never changes: the first value stored is
// kept for the client's life. Any other is cut to the shortest lifetime in
// [CacheOptions]. A key must always be used with the same type, and callers
// must not change the value.
func Shared[T any](ctx context.Context, conn *Conn, key string, maxAge time.Duration, fetch func(context.Context, *Conn) (T, error)) (T, error) {
	c := conn.client
	cell, forever := c.shared.Add([]byte(key), maxShared), maxAge < 0
	maxAge = min(maxAge, c.lifetimes.Instance, c.lifetimes.Network, c.lifetimes.Tags)
	current := func() *held[any] {
		if h := cell.held.Load(); h != nil && (forever || time.Now().Before(h.refreshAt)) {
			return h
		}
		return nil
	}
	if h := current(); h != nil {
		return sharedValue[T](key, h.value)
	}
	// The flight is named after the key alone, so that different calls share it.
	op := conn.op
	value, err := conn.follow(ctx, call{op: "shared", arg: key, lane: conn.lane, work: func(ctx context.Context, conn *Conn) (any, error) {
		if h := current(); h != nil {
			return h.value, nil
		}
		conn.op = op
		value, err := fetch(ctx, conn)
		if err != nil {
			return nil, err
		}
		h := &held[any]{value: value, refreshAt: time.Now().Add(maxAge)}
		if !forever {
			cell.held.Store(h)
		} else if !cell.held.CompareAndSwap(nil, h) {
			h = cell.held.Load()
		}
		return h.value, nil
	}})
	if err != nil {
		var zero T
		return zero, err
	}
	return sharedValue[T](key, value)
}

func sharedValue[T any](key string, value any) (T, error) {
	t, ok := value.(T)
	if !ok && value != nil {
		return t, fmt.Errorf("%w: shared key %q holds a %T, not a %T", ErrInvalid, key, value, t)
	}
	return t, nil
}
