package chaos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/testbed"
)

// A tape plays back a service's first answer to each request, so that a
// benchmark measures the client and not the emulator.
type tape struct {
	service  http.RoundTripper
	answers  sync.Map
	requests atomic.Int64
}

type answer struct {
	http.Response
	body []byte
}

func (t *tape) RoundTrip(req *http.Request) (*http.Response, error) {
	t.requests.Add(1)
	key := req.URL.Path + "?" + req.URL.RawQuery
	kept, ok := t.answers.Load(key)
	if !ok {
		resp, err := t.service.RoundTrip(req)
		if err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		if err != nil {
			return nil, err
		}
		kept = &answer{*resp, body}
		t.answers.Store(key, kept)
	}
	a := kept.(*answer)
	resp := a.Response
	resp.Body = io.NopCloser(bytes.NewReader(a.body))
	return &resp, nil
}

// coldClient has no pacing, so that its time is all work.
func coldClient(b *testing.B, p imds.Provider, service http.RoundTripper) *imds.Client {
	client, err := imds.New(p, &imds.Options{Endpoint: serviceHost, Transport: service, Host: fstest.MapFS{}, Rate: &imds.Rate{}})
	if err != nil {
		b.Fatal(err)
	}
	return client
}

// measure runs once to fill the tape, and then times each further run.
func measure(b *testing.B, service http.RoundTripper, run func(http.RoundTripper)) {
	t := &tape{service: service}
	run(t)
	t.requests.Store(0)
	b.ReportAllocs()
	for b.Loop() {
		run(t)
	}
	b.ReportMetric(float64(t.requests.Load())/float64(b.N), "requests/op")
}

// BenchmarkSize reads the usual amount of each thing, ten times that, the most
// that is allowed, and more, which is refused.
func BenchmarkSize(b *testing.B) {
	for _, d := range dimensions {
		for _, c := range d.clouds {
			for _, n := range []int{d.usual, 10 * d.usual, d.limit, d.limit + 1, 10 * d.limit} {
				b.Run(fmt.Sprintf("%s/%s/%d", d.name, c.name, n), func(b *testing.B) {
					p := c.provider()
					measure(b, d.serve(b, c, n), func(service http.RoundTripper) {
						client := coldClient(b, p, service)
						defer client.Close()
						got, err := d.read(b.Context(), client)
						if n <= d.limit && (got != n || err != nil) || n > d.limit && !errors.Is(err, imds.ErrMalformed) {
							b.Fatalf("got %d and %v", got, err)
						}
					})
				})
			}
		}
	}
}

func BenchmarkEndlessBody(b *testing.B) {
	server := imdstest.NewGCP()
	server.Inject(imdstest.Fault{Effect: imdstest.Endless()})
	client := coldClient(b, onGCP.provider(), server)
	defer client.Close()
	b.ReportAllocs()
	for b.Loop() {
		if _, err := client.Get(b.Context(), onGCP.leaf); !errors.Is(err, imds.ErrMalformed) {
			b.Fatal(err)
		}
	}
}

var crowds = []int{10, 100, 1000}

// BenchmarkCallers has a crowd ask a cold client for one value.
func BenchmarkCallers(b *testing.B) {
	for _, n := range crowds {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			p := onAWS.provider()
			measure(b, imdstest.NewAWS(), func(service http.RoundTripper) {
				client := coldClient(b, p, service)
				defer client.Close()
				testbed.Together(n, func() {
					if _, err := client.Instance(b.Context()); err != nil {
						b.Error(err)
					}
				})
			})
		})
	}
}

// BenchmarkWatchers has a crowd start watching, hear of ten events, and leave.
func BenchmarkWatchers(b *testing.B) {
	const events = 10
	for _, n := range crowds {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			p := onAzure.provider()
			measure(b, withEvents(b, onAzure, events), func(service http.RoundTripper) {
				client := coldClient(b, p, service)
				defer client.Close()
				ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
				defer cancel()
				var told sync.WaitGroup
				told.Add(n)
				testbed.Together(n, func() {
					for u, err := range client.Watch(ctx, nil) {
						if len(u.Added) != events {
							b.Errorf("%d events, with %v and %v", len(u.Added), u.Err, err)
						}
						told.Done()
						told.Wait()
						break
					}
				})
			})
		})
	}
}
