package imdstest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
)

// RoundTrip serves r in memory, whatever its host, and never opens a socket. It
// fails as a real transport does, and calls the hooks of an
// [httptrace.ClientTrace] that tell a failed connection from a silent server.
func (s *Server) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		defer r.Body.Close()
	}
	if err := checkRequest(r); err != nil {
		return nil, err
	}
	ctx := r.Context()
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	trace := httptrace.ContextClientTrace(ctx)
	if trace != nil && trace.GetConn != nil {
		trace.GetConn(net.JoinHostPort(r.URL.Hostname(), cmp.Or(r.URL.Port(), "80")))
	}
	c, err := s.arrive(r)
	if err != nil {
		return nil, fmt.Errorf("imdstest: reading the request body: %w", err)
	}
	if trace != nil && c.connects() {
		traceSent(trace)
	}

	rep, err := c.run()
	switch {
	case errors.Is(err, errRefused), errors.Is(err, errReset) && !c.connects():
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	case errors.Is(err, errReset):
		return nil, &net.OpError{Op: "read", Net: "tcp", Err: os.NewSyscallError("read", syscall.ECONNRESET)}
	case err != nil:
		return nil, err
	}
	if trace != nil && trace.GotFirstResponseByte != nil {
		trace.GotFirstResponseByte()
	}
	return rep.response(r), nil
}

// checkRequest rejects what a real transport would not put on the wire.
func checkRequest(r *http.Request) error {
	if r.URL == nil {
		return errors.New("imdstest: the request has no URL")
	}
	if strings.ContainsFunc(r.URL.RawQuery, isControl) {
		return errors.New("imdstest: the query holds a control character")
	}
	for name, values := range r.Header {
		for _, v := range values {
			if strings.ContainsFunc(v, isControl) {
				return fmt.Errorf("imdstest: invalid header field value for %q", name)
			}
		}
	}
	return nil
}

func isControl(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }

// tracedConn is a dummy connection for trace hooks, which may ask for its address.
var tracedConn = func() net.Conn {
	conn, _ := net.Pipe()
	conn.Close()
	return conn
}()

func traceSent(t *httptrace.ClientTrace) {
	if t.GotConn != nil {
		t.GotConn(httptrace.GotConnInfo{Conn: tracedConn})
	}
	if t.WroteHeaders != nil {
		t.WroteHeaders()
	}
	if t.WroteRequest != nil {
		t.WroteRequest(httptrace.WroteRequestInfo{})
	}
}

func (r reply) response(req *http.Request) *http.Response {
	sent, length := r.bodyAndLength()
	if length >= 0 {
		r.header.Set("Content-Length", strconv.Itoa(length))
	}
	resp := &http.Response{
		Status:        strconv.Itoa(r.status) + " " + http.StatusText(r.status),
		StatusCode:    r.status,
		Proto:         "HTTP/1.1",
		ProtoMajor:    1,
		ProtoMinor:    1,
		Header:        r.header,
		ContentLength: int64(length),
		Body:          http.NoBody,
		Request:       req,
	}
	if req.Method != http.MethodHead {
		resp.Body = &responseBody{ctx: req.Context(), rest: sent, cutOff: len(sent) < length, endless: r.endless}
	}
	return resp
}

// filler is what an endless body repeats.
var filler = strings.Repeat("x", 4096)

type responseBody struct {
	ctx     context.Context
	rest    string
	cutOff  bool
	endless bool
	closed  atomic.Bool
}

func (b *responseBody) Read(p []byte) (int, error) {
	switch {
	case b.closed.Load():
		return 0, http.ErrBodyReadAfterClose
	case b.ctx.Err() != nil:
		return 0, context.Cause(b.ctx)
	case b.endless:
		return copy(p, filler), nil
	case b.rest != "":
		n := copy(p, b.rest)
		b.rest = b.rest[n:]
		return n, nil
	case b.cutOff:
		return 0, io.ErrUnexpectedEOF
	}
	return 0, io.EOF
}

func (b *responseBody) Close() error {
	b.closed.Store(true)
	return nil
}
