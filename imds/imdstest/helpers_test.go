package imdstest

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// A guest sends plain requests to a Server. Its methods return changed copies.
type guest struct {
	t         *testing.T
	transport http.RoundTripper
	base      string
	header    http.Header
	patience  time.Duration
}

func inMemory(t *testing.T, s *Server) guest {
	t.Cleanup(func() { s.Close() })
	return guest{t, s, "http://metadata.invalid", http.Header{}, time.Hour}
}

func overSocket(t *testing.T, s *Server) guest {
	url, err := s.Listen("")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return guest{t, &http.Transport{DisableKeepAlives: true}, url, http.Header{}, 30 * time.Second}
}

// bothWays runs a test in memory on a fake clock, and then over a socket.
func bothWays(t *testing.T, create func() *Server, test func(*testing.T, *Server, guest)) {
	t.Run("memory", func(t *testing.T) { inBubble(t, create, test) })
	t.Run("socket", func(t *testing.T) {
		s := create()
		test(t, s, overSocket(t, s))
	})
}

func inBubble(t *testing.T, create func() *Server, test func(*testing.T, *Server, guest)) {
	synctest.Test(t, func(t *testing.T) {
		s := create()
		test(t, s, inMemory(t, s))
	})
}

func (g guest) with(name, value string) guest {
	g.header = g.header.Clone()
	g.header.Add(name, value)
	return g
}

func (g guest) under(prefix string) guest    { g.base += prefix; return g }
func (g guest) within(d time.Duration) guest { g.patience = d; return g }
func (g guest) get(path string) result       { return g.do(http.MethodGet, path, "") }

// start sends a GET in the background.
func (g guest) start(path string) <-chan result {
	done := make(chan result, 1)
	go func() { done <- g.get(path) }()
	return done
}

const readLimit = 1 << 20

func (g guest) do(method, path, body string) (r result) {
	r = result{t: g.t, what: method + " " + path}
	defer func(start time.Time) { r.took = time.Since(start) }(time.Now())
	ctx, cancel := context.WithTimeout(g.t.Context(), g.patience)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, g.base+path, strings.NewReader(body))
	if err != nil {
		r.err = err
		return r
	}
	req.Header = g.header
	resp, err := g.transport.RoundTrip(req)
	if err != nil {
		r.err = err
		return r
	}
	defer resp.Body.Close()
	b, err := io.ReadAll(io.LimitReader(resp.Body, readLimit))
	r.status, r.header, r.body, r.err = resp.StatusCode, resp.Header, string(b), err
	return r
}

type result struct {
	t      *testing.T
	what   string
	status int
	header http.Header
	body   string
	err    error
	took   time.Duration
}

// is checks the status and that the body holds each of parts.
func (r result) is(status int, parts ...string) result {
	r.t.Helper()
	if r.err != nil || r.status != status {
		r.t.Fatalf("%s: status %d, error %v, body %q; want status %d", r.what, r.status, r.err, r.body, status)
	}
	for _, part := range parts {
		if !strings.Contains(r.body, part) {
			r.t.Errorf("%s: body %s lacks %s", r.what, r.body, part)
		}
	}
	return r
}

// says checks for a 200 with exactly this body.
func (r result) says(body string) result {
	r.t.Helper()
	equal(r.t, r.what, r.is(200).body, body)
	return r
}

func (r result) lacks(part string) {
	r.t.Helper()
	if strings.Contains(r.is(200).body, part) {
		r.t.Errorf("%s: body %s holds %s", r.what, r.body, part)
	}
}

func (r result) after(d time.Duration) result {
	r.t.Helper()
	equal(r.t, "time taken by "+r.what, r.took, d)
	return r
}

func (r result) field(name string) any {
	r.t.Helper()
	var doc map[string]any
	if err := json.Unmarshal([]byte(r.is(200).body), &doc); err != nil || doc[name] == nil {
		r.t.Fatalf("%s: no %s in %s (%v)", r.what, name, r.body, err)
	}
	return doc[name]
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func publish(t *testing.T, s *Server, e Event) string {
	t.Helper()
	id, err := s.Publish(e)
	if err != nil {
		t.Fatal(err)
	}
	return id
}

func addrs(list ...string) (out []netip.Addr) {
	for _, a := range list {
		out = append(out, netip.MustParseAddr(a))
	}
	return out
}

var eighthOfMarch = time.Date(2026, 3, 8, 2, 0, 0, 0, time.UTC)
