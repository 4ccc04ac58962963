package imdstest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"time"
)

// ServeHTTP serves r. A fault that breaks the connection needs an [http.Server]
// to break it; without one, it is answered with 502.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c, err := s.arrive(r)
	if err != nil {
		http.Error(w, "imdstest: reading the request body: "+err.Error(), http.StatusBadRequest)
		return
	}
	rep, err := c.run()
	if err != nil {
		abort(w, r, err)
		return
	}
	sent, length := rep.bodyAndLength()
	w.Header()["Date"] = nil // or net/http would add its own to a reply that has none
	maps.Copy(w.Header(), rep.header)
	if length >= 0 {
		w.Header().Set("Content-Length", strconv.Itoa(length))
	}
	w.WriteHeader(rep.status)
	// A body shorter than declared makes net/http close the connection.
	_, err = io.WriteString(w, sent)
	if !rep.endless || r.Method == http.MethodHead {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = c.hold(func(ctx context.Context) {
		for err == nil && ctx.Err() == nil {
			_, err = io.WriteString(w, filler)
		}
	})
}

// abort ends a request without an answer.
func abort(w http.ResponseWriter, r *http.Request, cause error) {
	if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
		resetConn(conn)
		return
	}
	if r.Context().Value(http.ServerContextKey) != nil {
		panic(http.ErrAbortHandler) // how net/http is asked to reset an HTTP/2 stream
	}
	http.Error(w, "imdstest: "+cause.Error(), http.StatusBadGateway)
}

func resetConn(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // at worst the client sees a plain close
	}
	conn.Close()
}

// A socket is a Server's listening address. Server.mu guards listener, timer and
// err, until Close sets Server.socket to nil.
type socket struct {
	addr     string
	http     *http.Server
	serving  sync.WaitGroup
	listener net.Listener // nil while connections are refused
	timer    *time.Timer  // fires when a fault begins or ends
	err      error        // why listening on the address again failed
	conns    sync.Map     // net.Conn to http.ConnState
}

// Listen serves on a real socket until [Server.Close], and returns a URL such as
// "http://127.0.0.1:49152". addr is a loopback address or "localhost", with a
// port; the empty string picks a free port on 127.0.0.1. A Server listens on one
// address at most, and not inside a synctest bubble.
func (s *Server) Listen(addr string) (url string, err error) {
	host, port, err := net.SplitHostPort(cmp.Or(addr, "127.0.0.1:0"))
	if err != nil {
		return "", fmt.Errorf("imdstest: %w", err)
	}
	if host == "localhost" {
		host = "127.0.0.1"
	}
	if ip, err := netip.ParseAddr(host); err != nil || !ip.IsLoopback() {
		return "", fmt.Errorf("imdstest: %q is not a loopback address such as 127.0.0.1:8080", addr)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return "", fmt.Errorf("imdstest: %w", http.ErrServerClosed)
	case s.socket != nil:
		return "", fmt.Errorf("imdstest: already listening on %s", s.socket.addr)
	}
	sock := &socket{addr: net.JoinHostPort(host, port)}
	sock.http = &http.Server{Handler: s, ConnState: sock.track}
	if err := sock.open(); err != nil {
		return "", err
	}
	s.socket = sock
	s.syncSocket()
	return "http://" + sock.addr, nil
}

func (k *socket) open() error {
	l, err := net.Listen("tcp", k.addr)
	if err != nil {
		return fmt.Errorf("imdstest: %w", err)
	}
	k.listener, k.addr = l, l.Addr().String()
	k.serving.Go(func() { _ = k.http.Serve(l) }) // it ends when l is closed
	return nil
}

func (k *socket) track(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed || state == http.StateHijacked {
		k.conns.Delete(conn)
	} else {
		k.conns.Store(conn, state)
	}
}

func (k *socket) resetConns(chosen func(http.ConnState) bool) {
	for conn, state := range k.conns.Range {
		if chosen(state.(http.ConnState)) {
			resetConn(conn.(net.Conn))
		}
	}
}

func (k *socket) close() error {
	if k.timer != nil {
		k.timer.Stop()
	}
	err := k.http.Close()
	if errors.Is(err, net.ErrClosed) {
		err = nil
	}
	if k.listener != nil {
		k.listener.Close() // in case Serve has not started yet
	}
	k.serving.Wait()
	return errors.Join(k.err, err)
}

// syncSocket closes the listener while every connection is to be refused, and
// opens it again afterwards.
func (s *Server) syncSocket() {
	k := s.socket
	if k == nil {
		return
	}
	refusing, next := s.refusesAll(time.Now())
	switch {
	case refusing && k.listener != nil:
		k.listener.Close()
		k.listener = nil
		k.resetConns(func(state http.ConnState) bool { return state != http.StateActive })
	case !refusing && k.listener == nil:
		if k.err = k.open(); k.err != nil {
			next = 50 * time.Millisecond // another socket has the port for now
		}
	}
	if k.timer != nil {
		k.timer.Stop()
	}
	if next != forever {
		k.timer = time.AfterFunc(next, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.syncSocket()
		})
	}
}

// refusesAll reports whether the faults refuse every request, and how long it is
// until the next fault begins or ends.
func (s *Server) refusesAll(now time.Time) (refusing bool, next time.Duration) {
	next = forever
	decided := false
	for _, in := range s.faults {
		if !decided && in.inForce(now) {
			decided = true
			refusing = in.Fault == Fault{Effect: Refuse(), After: in.After, For: in.For}
		}
		for _, edge := range []time.Time{in.start, in.start.Add(in.For)} {
			if d := edge.Sub(now); d > 0 && (next == forever || d < next) {
				next = d
			}
		}
	}
	return refusing, next
}
