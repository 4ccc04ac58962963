package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/compare/clients"
)

func noticeRows() []scenario {
	const pollBound = 1100 * time.Millisecond
	unavailable := imdstest.Status(http.StatusServiceUnavailable)
	healed := always("≤ 3 s after it heals")
	rows := []scenario{
		{name: "spot", title: "A Spot notice", clouds: []imds.Cloud{imds.AWS, imds.Azure},
			target: always("≤ 1.1 s"), run: repeatedNotices(pollBound)},
		{name: "preempted", title: "A preemption", clouds: onGCP,
			target: always("≤ 50 ms"), run: firstNotices(50*time.Millisecond, undisturbed)},
		{name: "preempted-again", title: "A preemption within a second of the end of another", clouds: onGCP,
			target: always("≤ 2.1 s, the next plain poll"), run: repeatedNotices(2100 * time.Millisecond)},
		{name: "preempted-reset", title: "A preemption just after the connection is reset", clouds: onGCP,
			target: always("≤ 0.5 s"), run: firstNotices(500*time.Millisecond, resetConnections)},
		{name: "preempted-closed", title: "A preemption just after the server closes two connections in a row", clouds: onGCP,
			target: always("≤ 0.5 s"), run: firstNotices(500*time.Millisecond, closeConnectionsTwice)},
		{name: "poll-hangs", title: "One poll in ten hangs for 24 s: the time to see a notice or its withdrawal", clouds: threeClouds,
			target: always("p99 ≤ 4 s"), run: hangingPolls},
		{name: "outage-503", title: "The notice comes during 30 s of 503 responses", clouds: threeClouds,
			target: healed, run: duringOutage(unavailable, 30*time.Second)},
		{name: "outage-refusing", title: "The notice comes during 30 s of refused connections", clouds: threeClouds,
			target: healed, run: duringOutage(imdstest.Refuse(), 30*time.Second)},
		{name: "outage-silent-5s", title: "The notice comes during 5 s without any answer", clouds: threeClouds,
			target: healed, run: duringOutage(imdstest.Hang(), 5*time.Second)},
		{name: "outage-silent-60s", title: "The notice comes during 60 s without any answer", clouds: threeClouds,
			target: healed, run: duringOutage(imdstest.Hang(), time.Minute)},
	}
	for i := range rows {
		// Of the official clients, only Google's can watch.
		rows[i].peers = func(cloud imds.Cloud) []string {
			if cloud == imds.GCP {
				return usualPeers[cloud]
			}
			return nil
		}
	}
	return rows
}

// patience is how long a handler is given to learn of a change.
const patience = 30 * time.Second

// A handler is a watch under way.
type handler struct {
	*lab
	states chan bool
}

func newHandler(l *lab) handler {
	h := handler{l, make(chan bool)}
	go func() { log.Fatal("the watch ended: ", l.watch(func(preempted bool) { h.states <- preempted })) }()
	if _, ok := h.await(false); !ok {
		log.Fatal("the watch did not begin")
	}
	return h
}

// await returns how long it took for the handler to see a state.
func (h handler) await(preempted bool) (took time.Duration, ok bool) {
	began, timeout := time.Now(), time.After(patience)
	for {
		select {
		case state := <-h.states:
			if state == preempted {
				return time.Since(began), true
			}
		case <-timeout:
			return patience, false
		}
	}
}

// sample times up to n notices and their ends, or as many as it can begin in 40 s.
// They come at all points of a one-second poll, the worst among them.
func (h handler) sample(n int, before func()) (times, ends []time.Duration) {
	for began := time.Now(); len(times) < n && time.Since(began) < 40*time.Second; {
		time.Sleep(10*time.Millisecond + time.Duration(len(times)%10)*100*time.Millisecond)
		before()
		published := time.Now()
		id := must(h.fake.Preempt(2 * time.Minute))
		_, ok := h.await(true)
		if times = append(times, time.Since(published)); !ok {
			break
		}
		h.fake.Withdraw(id)
		took, ok := h.await(false)
		if !ok {
			log.Fatal("the notice was not seen to end")
		}
		ends = append(ends, took)
	}
	return times, ends
}

func summarize(times []time.Duration, name string, p int, bound time.Duration) result {
	if slices.Max(times) >= patience {
		return missed()
	}
	worst := percentile(times, p)
	return timed(fmt.Sprintf("%s %s, median %s, %d samples", name, span(worst), span(percentile(times, 50)), len(times)), 0, worst, worst <= bound)
}

func missed() result {
	return result{Text: fmt.Sprintf("> %g s", patience.Seconds()), Faults: 1, Cost: patience.Seconds(), Stopped: true}
}

func repeatedNotices(bound time.Duration) func(*lab) result {
	return func(l *lab) result {
		times, _ := newHandler(l).sample(10, func() {})
		return summarize(times, "worst", 100, bound)
	}
}

// A disturbance prepares a lab, and returns what to do to it before each notice.
type disturbance func(*lab) (before func())

// firstNotices gives each notice a watch of its own, since a real machine is preempted
// once. Google's watch is reused, because a process can have only one.
func firstNotices(bound time.Duration, disturb disturbance) func(*lab) result {
	return func(l *lab) result {
		watches, each := 1, 10
		if l.client == ours {
			watches, each = 10, 1
		}
		var all []time.Duration
		for i := range watches {
			if i > 0 {
				l = newLab(l.cloud, ours)
			}
			before := disturb(l)
			times, _ := newHandler(l).sample(each, before)
			all = append(all, times...)
		}
		return summarize(all, "worst", 100, bound)
	}
}

func undisturbed(*lab) func() { return func() {} }

func resetConnections(l *lab) func() {
	return func() {
		time.Sleep(time.Second) // the long poll is surely open by then
		l.fake.DropConnections()
	}
}

// closeConnectionsTwice closes twice because net/http itself retries a request that
// dies on a reused connection. The fake's own socket can only reset.
func closeConnectionsTwice(l *lab) func() {
	server := httptest.NewServer(l.fake)
	l.connect(must(clients.NewFence(server.URL)))
	return func() {
		for range 2 {
			time.Sleep(time.Second)
			server.CloseClientConnections()
		}
	}
}

var preemptionPaths = map[imds.Cloud]string{imds.AWS: "spot/instance-action", imds.GCP: "instance/preempted", imds.Azure: "scheduledevents"}

func hangingPolls(l *lab) result {
	labs := []*lab{l}
	for l.client == ours && len(labs) < 10 { // a process can have only one of Google's
		labs = append(labs, newLab(l.cloud, ours))
	}
	times := make([][]time.Duration, len(labs))
	var running sync.WaitGroup
	for i, l := range labs {
		running.Go(func() {
			h := newHandler(l)
			// Each lab's hangs fall on different notices.
			l.fake.Inject(imdstest.Fault{Effect: imdstest.Delay(24 * time.Second), Path: preemptionPaths[l.cloud], Skip: i, Every: 10})
			// Long polls take turns to bring a notice and its end, so every tenth could
			// miss all the notices.
			times[i] = slices.Concat(h.sample(20, func() {}))
		})
	}
	running.Wait()
	return summarize(slices.Concat(times...), "p99", 99, 4*time.Second)
}

func duringOutage(effect imdstest.Effect, length time.Duration) func(*lab) result {
	return func(l *lab) result {
		h := newHandler(l)
		time.Sleep(time.Second / 2)
		l.fake.Inject(imdstest.Fault{Effect: effect})
		l.fake.DropConnections() // or an open long poll would be spared
		time.Sleep(length / 2)
		must(l.fake.Preempt(10 * time.Minute))
		heal := time.After(length / 2)
		for waiting := true; waiting; {
			select {
			case preempted := <-h.states:
				if preempted {
					return result{Err: "the notice got through the outage"}
				}
			case <-heal:
				waiting = false
			}
		}
		l.fake.Heal()
		late, ok := h.await(true)
		if !ok {
			return missed()
		}
		return afterHealing(late, 3*time.Second)
	}
}
