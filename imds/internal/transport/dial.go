package transport

import (
	"context"
	"errors"
	"net"
	"net/http/httptrace"
	"sync/atomic"
)

// A Dial follows the connections of some requests, to tell a service that cannot
// be reached from one that accepts a request and then says nothing.
type Dial struct{ began, connected atomic.Bool }

// Trace returns a context whose requests report to d.
func (d *Dial) Trace(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { d.began.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { d.connected.Store(true) },
	})
}

// Connected reports whether any of the requests has had a connection.
func (d *Dial) Connected() bool { return d.connected.Load() }

// Pending reports whether a connection was asked for, and none has been made. It
// is false for a round tripper that reports nothing.
func (d *Dial) Pending() bool { return d.began.Load() && !d.Connected() }

// IsDialError reports whether err is a failure to connect.
func IsDialError(err error) bool {
	var op *net.OpError
	return errors.As(err, &op) && op.Op == "dial"
}
