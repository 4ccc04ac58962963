// Package fuzzbed holds what the providers' fuzz tests share. They go through a
// client and the emulator, so each property is one that a user relies on.
package fuzzbed

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

const host = "metadata.invalid"

// A Cloud is a provider, its emulator, and all that its requests may carry.
type Cloud struct {
	Provider func() imds.Provider
	Server   func() *imdstest.Server
	Headers  []string
	Query    []string
}

// A Bed is a client whose requests are checked as a server would read them.
type Bed struct {
	*imds.Client
	Server *imdstest.Server
	// Context leaves no time for a retry, which would only get the same answer.
	Context context.Context

	t     *testing.T
	cloud Cloud
	mu    sync.Mutex
	sent  []*http.Request
	edit  func(*http.Request, *http.Response)
}

// New returns a bed. It must be called on the fake clock.
func (c Cloud) New(t *testing.T) *Bed {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	t.Cleanup(cancel)
	b := &Bed{Server: c.Server(), Context: ctx, t: t, cloud: c}
	var err error
	b.Client, err = imds.New(c.Provider(), &imds.Options{Endpoint: host, Transport: b, Host: fstest.MapFS{}, Rate: &imds.Rate{}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close() })
	return b
}

// Answer replaces the status and body of each answer whose path ends in suffix.
func (b *Bed) Answer(suffix string, status int, body []byte) {
	b.edit = func(req *http.Request, resp *http.Response) {
		if strings.HasSuffix(req.URL.Path, suffix) {
			resp.Header.Set("Content-Type", "text/plain")
			resp.StatusCode, resp.ContentLength, resp.Body = status, int64(len(body)), io.NopCloser(bytes.NewReader(body))
		}
	}
}

// Sent returns the requests so far, as read back from their bytes.
func (b *Bed) Sent() []*http.Request {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.sent)
}

// RoundTrip implements [http.RoundTripper].
func (b *Bed) RoundTrip(req *http.Request) (*http.Response, error) {
	var wire bytes.Buffer
	bodiless := *req
	bodiless.Body, bodiless.ContentLength = nil, 0
	err := bodiless.Write(&wire)
	var got *http.Request
	if err == nil {
		got, err = http.ReadRequest(bufio.NewReader(&wire))
	}
	if err != nil {
		b.t.Errorf("a request for %q does not survive the wire: %v", req.URL, err)
		return nil, err
	}
	b.check(req, got)
	b.mu.Lock()
	b.sent = append(b.sent, got)
	b.mu.Unlock()

	resp, err := b.Server.RoundTrip(req)
	if err != nil {
		b.t.Logf("the emulator gave no answer: %v", err)
		if req.Context().Err() == nil {
			b.t.Errorf("a request for %q cannot be sent", req.URL)
		}
	} else if b.edit != nil {
		b.edit(req, resp)
	}
	return resp, err
}

func (b *Bed) check(req, got *http.Request) {
	segments := strings.Split(got.URL.Path, "/")
	if req.URL.Host != host || got.Host != host || got.URL.Path != req.URL.Path || slices.Contains(segments, "..") || slices.Contains(segments, ".") {
		b.t.Errorf("a request for %q went to %q on %q", req.URL, got.URL.Path, got.Host)
	}
	for name, values := range got.URL.Query() {
		if len(values) != 1 || !slices.Contains(b.cloud.Query, name) {
			b.t.Errorf("a request gained the parameter %q=%q", name, values)
		}
	}
	for name, values := range got.Header {
		if len(values) != 1 || name != "User-Agent" && name != "Content-Length" && !slices.Contains(b.cloud.Headers, name) {
			b.t.Errorf("a request gained the header %q: %q", name, values)
		}
	}
}
