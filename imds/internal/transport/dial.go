package transport

import (
	"context"
	"errors"
	"net"
	"net/http/httptrace"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Dial follows the connections of some requests, to tell a service that cannot
// be reached from one that accepts a request and then says nothing.
type Dial struct {
	began atomic.Bool

	mu        sync.Mutex
	connected []time.Time // when each of the latest requests got its connection
}

// keptTimes is more requests than a tight rate limit allows in its window.
const keptTimes = 16

// Trace returns a context whose requests report to d.
func (d *Dial) Trace(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { d.began.Store(true) },
		GotConn: func(httptrace.GotConnInfo) {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.connected = append(d.connected[max(len(d.connected)-keptTimes+1, 0):], time.Now())
		},
	})
}

// Connected reports whether any of the requests has had a connection.
func (d *Dial) Connected() bool { return len(d.Sent()) > 0 }

// Sent returns when each of the latest requests got its connection.
func (d *Dial) Sent() []time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.connected)
}

// Pending reports whether a connection was asked for, and none has been made. It
// is false for a round tripper that reports nothing.
func (d *Dial) Pending() bool { return d.began.Load() && !d.Connected() }

// IsDialError reports whether err is a failure to connect.
func IsDialError(err error) bool {
	var op *net.OpError
	return errors.As(err, &op) && op.Op == "dial"
}
