package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/compare/clients"
)

// A lab is one client and its fake. It lasts as long as its cell's process.
type lab struct {
	cloud  imds.Cloud
	client string
	fake   *imdstest.Server
	url    string
	driver
}

func newLab(cloud imds.Cloud, client string) *lab {
	l := &lab{cloud: cloud, client: client}
	l.fake, l.url = listen(cloud)
	l.connect(must(clients.NewFence(l.url)))
	return l
}

// connect replaces the client with a new one.
func (l *lab) connect(fence *clients.Fence) { l.driver = drivers[l.client](fence, l.cloud) }

func listen(cloud imds.Cloud) (*imdstest.Server, string) {
	fake := clients.NewFake(cloud)
	return fake, listenApart(fake)
}

func listenApart(fake *imdstest.Server) string {
	// A refusing fake gives up its port. On a shared address another cell could get
	// it, and with it this cell's requests, so each process has an address of its own
	// where the system has more than one.
	pid := os.Getpid()
	own := netip.AddrFrom4([4]byte{127, byte(pid>>16) + 1, byte(pid >> 8), byte(pid)})
	if url, err := fake.Listen(netip.AddrPortFrom(own, 0).String()); err == nil {
		return url
	}
	return must(fake.Listen(""))
}

// must ends the cell's process if it cannot be set up, which the parent reports.
func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// warm reads once, so that the client holds its session token.
func (l *lab) warm() {
	must(l.read(-1)(context.Background()))
	l.fake.ClearRequests()
}

// requests counts those in the fake's log that match.
func (l *lab) requests(match func(imdstest.Request) bool) int {
	n := 0
	for _, r := range l.fake.Requests() {
		n += count(match(r))
	}
	return n
}

// An op is one call of a client.
type op func(context.Context) (string, error)

// An outcome is how a call went.
type outcome struct {
	value string
	err   error
	took  time.Duration
}

const noDeadline = 0

func (f op) within(deadline time.Duration) outcome {
	ctx := context.Background()
	if deadline != noDeadline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, deadline)
		defer cancel()
	}
	began := time.Now()
	value, err := f(ctx)
	return outcome{value, err, time.Since(began)}
}

// together makes n calls at once.
func (f op) together(n int, deadline time.Duration) []outcome {
	outcomes, start := make([]outcome, n), make(chan struct{})
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() {
			<-start
			outcomes[i] = f.within(deadline)
		})
	}
	close(start)
	running.Wait()
	return outcomes
}

func tally(outcomes []outcome) (times []time.Duration, failed int) {
	for _, o := range outcomes {
		times = append(times, o.took)
		failed += count(o.err != nil)
	}
	slices.Sort(times)
	return times, failed
}

func (o outcome) String() string {
	if o.err == nil {
		return span(o.took)
	}
	return fmt.Sprintf("%s after %s", errorName(o.err), span(o.took))
}

func (o outcome) result(holds bool) result {
	return timed(o.String(), count(o.err != nil), o.took, holds)
}

// timed is a result whose cost is a time.
func timed(text string, faults int, took time.Duration, holds bool) result {
	return result{Text: text, Holds: holds, Faults: faults, Cost: took.Seconds()}
}

func errorName(err error) string {
	for _, known := range []struct {
		err  error
		name string
	}{
		{aws.ErrHopLimit, "`ErrHopLimit`"},
		{imds.ErrCircuitOpen, "`ErrCircuitOpen`"},
		{imds.ErrThrottled, "`ErrThrottled`"},
		{imds.ErrMalformed, "`ErrMalformed`"},
		{imds.ErrTimeout, "`ErrTimeout`"},
		{imds.ErrUnavailable, "`ErrUnavailable`"},
		{context.DeadlineExceeded, "deadline error"},
	} {
		if errors.Is(err, known.err) {
			return known.name
		}
	}
	return "error"
}
