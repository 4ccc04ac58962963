package transport

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"time"
)

const (
	// headStart is how long the first address may take to connect before the
	// others are tried beside it.
	headStart = 150 * time.Millisecond
	// otherGrace is how long the others may take to connect once the first has
	// failed. They are often unrouted, and must not hide that failure.
	otherGrace = 500 * time.Millisecond
)

// A result is the outcome of asking one candidate address.
type result struct {
	first bool // it is the first candidate's
	resp  Response
	err   error
}

// discover sends req to the first candidate and, only if that cannot be
// reached, to all the others. It remembers the one that answers.
func (t *Transport) discover(ctx context.Context, req Request) (Response, error) {
	endpoints, err := t.parseCandidates()
	if err != nil {
		return Response{}, err
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	results := make(chan result, len(endpoints))
	var firstDial, otherDial Dial
	pending, rest := 0, endpoints[1:]
	start := func(ctx context.Context, endpoint *url.URL, first bool) {
		pending++
		running.Go(func() {
			resp, err := t.exchange(ctx, endpoint, req)
			results <- result{first, resp, err}
		})
	}
	startRest := func() {
		traced := otherDial.Trace(ctx)
		for _, endpoint := range rest {
			start(traced, endpoint, false)
		}
		rest = nil
	}

	start(firstDial.Trace(ctx), endpoints[0], true)
	timer := time.NewTimer(headStart)
	defer timer.Stop()
	var failure result // the first candidate's
	for pending > 0 {
		select {
		case <-timer.C:
			if failure.err != nil && otherDial.Pending() {
				return failure.resp, failure.err
			}
			if firstDial.Pending() {
				startRest()
			}
		case r := <-results:
			pending--
			switch {
			case r.resp.Status != 0:
				t.chosen.Store(r.resp.Endpoint)
				return r.resp, r.err
			case r.first && !IsDialError(r.err) && !firstDial.Pending():
				return r.resp, r.err // It was reached, so it is the service.
			case r.first:
				failure = r
				if ctx.Err() == nil {
					startRest()
				}
				timer.Reset(otherGrace)
			}
		}
	}
	return failure.resp, failure.err
}

func (t *Transport) parseCandidates() ([]*url.URL, error) {
	var endpoints []*url.URL
	if t.candidates != nil {
		for _, text := range t.candidates() {
			u, err := ParseEndpoint(text)
			if err != nil {
				return nil, fmt.Errorf("the provider's endpoint: %w", err)
			}
			endpoints = append(endpoints, u)
		}
	}
	if len(endpoints) == 0 {
		return nil, errors.New("the provider has no endpoint")
	}
	return endpoints, nil
}
