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
func withPartwayCheck[T any](read readFunc[T]) readFunc[T] {
	if read == nil {
		return nil
	}
	return func(ctx context.Context, conn *Conn) (T, error) {
		history, recorded := new(readHistory), *conn
		recorded.history = history
		value, err := read(ctx, &recorded)
		if first := history.firstFound.Load(); err == nil && first != nil && history.doubtful404.Load() {
			err = conn.requireStillThere(ctx, *first)
		}
		return value, err
	}
}

// requireStillThere fetches req again. One 404 may be a stray one, so the key counts as
// hidden only if two fetches in a row end in 404.
func (conn *Conn) requireStillThere(ctx context.Context, req Request) error {
	is404 := func(err error) bool { return err != nil && toError(err).Status == http.StatusNotFound }
	_, err := Fetch(ctx, conn, req, (*Response).Bytes)
	if is404(err) {
		_, err = Fetch(ctx, conn, req, (*Response).Bytes)
	}
	if !is404(err) {
		return err
	}
	return &Error{
		Path: req.Path, Status: http.StatusNotFound,
		Err:  fmt.Errorf("%w: a key that was there at the start of the read is now hidden", ErrDenied),
		Hint: "a proxy or sidecar has likely begun to answer in place of the service",
	}
}
