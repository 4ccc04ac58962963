package imds

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
)

// A proxy can begin to hide everything partway through a read. The optional keys that
// are left then look absent, and the result would have gaps and no error. So after a 404
// that may be a proxy's, a read asks again for the first key that it was given. Vouch is
// not used for this, because some proxies always hide its path and pass the read's own.

var errHiddenPartway = fmt.Errorf("%w: a key that was there at the start of the read is now missing", ErrUnavailable)

// A readHistory is what the requests of one read have found. They may run in parallel.
type readHistory struct {
	firstFound  atomic.Pointer[Request]
	doubtful404 atomic.Bool // a 404 lacked the marks of the cloud's own service
}

// addToHistory notes an answer, if the call keeps a history.
func (conn *Conn) addToHistory(req *Request, resp *Response, err error) {
	fromService := conn.client.provider.FromService
	switch {
	case conn.history == nil:
	case err == nil:
		conn.history.firstFound.CompareAndSwap(nil, req)
	case resp.Status == http.StatusNotFound && (fromService == nil || !fromService(resp)):
		conn.history.doubtful404.Store(true)
	}
}

// withPartwayCheck makes a read, which may be nil, fail if keys were hidden while it ran.
// If the check is only slow or broken, the read's result stands.
func withPartwayCheck[T any](read readFunc[T]) readFunc[T] {
	if read == nil {
		return nil
	}
	return func(ctx context.Context, conn *Conn) (T, error) {
		recorded := *conn
		recorded.history = new(readHistory)
		value, err := read(ctx, &recorded)
		first := recorded.history.firstFound.Load()
		if err != nil || first == nil || !recorded.history.doubtful404.Load() {
			return value, err
		}
		ctx, cancel := context.WithTimeout(ctx, conn.checkTimeLimit())
		defer cancel()
		if _, err := Fetch(ctx, conn, *first, (*Response).Bytes); err != nil && toError(err).Status == http.StatusNotFound {
			return value, &Error{Path: first.Path, Status: http.StatusNotFound, Err: errHiddenPartway}
		}
		return value, nil
	}
}
