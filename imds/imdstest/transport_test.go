package imdstest

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"syscall"
	"testing"
	"time"
)

func TestRoundTripTrace(t *testing.T) {
	inBubble(t, hello, func(t *testing.T, s *Server, _ guest) {
		for _, tt := range []struct {
			effect Effect
			hooks  string
			err    error
		}{
			{Effect{}, "metadata.invalid:80 got wrote", nil},
			{Hang(), "metadata.invalid:80 got wrote", context.DeadlineExceeded},
			{Reset(), "metadata.invalid:80 got wrote", syscall.ECONNRESET},
			{Blackhole(), "metadata.invalid:80", context.DeadlineExceeded},
			{Refuse(), "metadata.invalid:80", syscall.ECONNREFUSED},
		} {
			s.Inject(Fault{Effect: tt.effect, Count: 1})
			hooks := ""
			ctx, cancel := context.WithTimeout(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
				GetConn:      func(addr string) { hooks += addr },
				GotConn:      func(httptrace.GotConnInfo) { hooks += " got" },
				WroteRequest: func(httptrace.WroteRequestInfo) { hooks += " wrote" },
			}), time.Second)
			resp, err := s.RoundTrip(httptest.NewRequestWithContext(ctx, "GET", "http://metadata.invalid/", nil))
			if err == nil {
				resp.Body.Close()
			}
			cancel()
			equal(t, "hooks", hooks, tt.hooks)
			if !errors.Is(err, tt.err) || isDialError(err) != (tt.effect == Refuse()) {
				t.Errorf("%v: error %v, want %v", tt.effect, err, tt.err)
			}
		}
	})
}

func isDialError(err error) bool {
	var op *net.OpError
	return errors.As(err, &op) && op.Op == "dial"
}

func TestBodyFollowsContext(t *testing.T) {
	s := hello()
	s.Inject(Fault{Effect: Endless()})
	ctx, cancel := context.WithCancel(t.Context())
	resp, err := s.RoundTrip(httptest.NewRequestWithContext(ctx, "GET", "/", nil))
	cancel()
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if _, err := resp.Body.Read(make([]byte, 1)); !errors.Is(err, context.Canceled) {
		t.Errorf("Read: %v, want context.Canceled", err)
	}
}

func TestHeaderWithNewlineIsNotSent(t *testing.T) {
	bothWays(t, hello, func(t *testing.T, s *Server, g guest) {
		equal(t, "failed", g.with("Token", "a\nb").get("/").err != nil, true)
		equal(t, "requests", len(s.Requests()), 0)
	})
}

func TestListenOnlyOnLoopback(t *testing.T) {
	s := hello()
	for _, addr := range []string{":0", "0.0.0.0:0", "[::]:0", "192.0.2.1:0", "host.invalid:0", "127.0.0.1", "127.0.0.1:99999"} {
		if url, err := s.Listen(addr); err == nil {
			t.Fatalf("Listen(%q) = %s, want an error", addr, url)
		}
	}
	g := overSocket(t, s)
	_, err := s.Listen("")
	equal(t, "second Listen failed", err != nil, true)
	s.Close()
	equal(t, "refused after Close", isDialError(g.get("/").err), true)
	_, err = s.Listen("")
	equal(t, "Listen after Close failed", errors.Is(err, http.ErrServerClosed), true)
}

// eventually waits on the real clock, for what happens behind a socket.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for end := time.Now().Add(30 * time.Second); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("gave up waiting until " + what)
		}
	}
}

func TestSocketReallyRefuses(t *testing.T) {
	s := hello()
	g := overSocket(t, s)
	remove := s.Inject(Fault{Effect: Refuse()})
	equal(t, "refused", isDialError(g.get("/").err), true)
	remove()
	g.get("/").says("hello!")

	s.Inject(Fault{Effect: Refuse(), For: 20 * time.Millisecond})
	eventually(t, "the window shuts", func() bool { return g.get("/").err == nil })
	s.Inject(Fault{Effect: Refuse(), After: 20 * time.Millisecond})
	eventually(t, "the window opens", func() bool { return isDialError(g.get("/").err) })
}

func TestSocketReleasesHeldRequests(t *testing.T) {
	for _, release := range []func(*Server){(*Server).DropConnections, func(s *Server) { s.Close() }} {
		s := NewGCP()
		held := gcpGuest(overSocket(t, s)).start("preempted?wait_for_change=true")
		eventually(t, "the poll arrives", func() bool { return len(s.Requests()) == 1 })
		release(s)
		if r := <-held; r.err == nil || errors.Is(r.err, context.DeadlineExceeded) {
			t.Errorf("held poll: status %d, error %v; want a broken connection", r.status, r.err)
		}
	}
}

func TestResetWithoutAConnection(t *testing.T) {
	s, w := hello(), httptest.NewRecorder()
	s.Inject(Fault{Effect: Reset()})
	s.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	equal(t, "status", w.Code, http.StatusBadGateway)
}

func TestWrap(t *testing.T) {
	echo := func() *Server {
		return Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/abort" {
				panic(http.ErrAbortHandler)
			}
			w.Header().Set("Seen", r.RequestURI+" "+r.Header.Get("Mine"))
			w.WriteHeader(http.StatusCreated)
			_, _ = io.Copy(w, r.Body)
		}))
	}
	bothWays(t, echo, func(t *testing.T, _ *Server, g guest) {
		r := g.with("Mine", "yes").do("POST", "/a?b=c", "payload").is(201, "payload")
		equal(t, "Seen", r.header.Get("Seen"), "/a?b=c yes")
		equal(t, "aborted", g.get("/abort").err != nil, true)
	})
}
