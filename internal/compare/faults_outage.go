package main

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func silentFirst(l *lab) result {
	l.fake.Inject(imdstest.Fault{Effect: imdstest.Hang()})
	o := l.read(0).within(noDeadline)
	return o.result(o.err != nil && o.took <= 10*time.Second+atOnce)
}

// silence makes the service hang, and keeps a call waiting on it for 11 s.
func silence(l *lab) {
	l.fake.Inject(imdstest.Fault{Effect: imdstest.Hang()})
	for end := time.Now().Add(11 * time.Second); time.Until(end) > spacing; time.Sleep(spacing) {
		l.read(0).within(time.Until(end))
	}
}

func silentLater(l *lab) result {
	const calls = 50
	silence(l)
	ended := make(chan outcome, calls)
	for range calls {
		go func() { ended <- l.read(0).within(noDeadline) }()
		time.Sleep(spacing)
	}
	var refused []time.Duration
	for range len(ended) {
		if o := <-ended; o.took < atOnce {
			refused = append(refused, o.took)
		}
	}
	waiting := calls - len(refused)
	r := result{Text: fmt.Sprintf("%d waited", waiting), Cost: float64(waiting)}
	if len(refused) > 0 {
		// The slowest of so many is the scheduler's figure, not the client's. A trial
		// that hangs outlasts these calls, so there is room for only one.
		p90 := percentile(refused, 90)
		r.Text += fmt.Sprintf(", the rest failed in %s (p90), %s at most", span(p90), span(percentile(refused, 100)))
		r.Holds = waiting <= 1 && p90 < time.Millisecond
	}
	return r
}

func silentHeals(l *lab) result {
	silence(l)
	healed := time.Now().Add(5*time.Second + spacing/2)
	time.AfterFunc(time.Until(healed), l.fake.Heal)
	succeeded := make(chan time.Time, 1)
	for tick := time.Tick(spacing); ; {
		select {
		case at := <-succeeded:
			return afterHealing(at.Sub(healed), 5*time.Second)
		case <-tick:
			go func() {
				if l.read(0).within(noDeadline).err == nil {
					succeeded <- time.Now()
				}
			}()
		}
	}
}

func refusing(l *lab) result {
	l.fake.Inject(imdstest.Fault{Effect: imdstest.Refuse()})
	ctx, cancel := context.WithCancel(context.Background())
	time.AfterFunc(10*time.Second, cancel)
	var running sync.WaitGroup
	for range 50 {
		running.Go(func() {
			for ctx.Err() == nil {
				_, _ = l.read(0)(ctx) // it can only fail
				time.Sleep(spacing)
			}
		})
	}
	running.Wait()
	dials := l.dials()
	return result{Text: fmt.Sprintf("%d connection attempts", dials), Cost: float64(dials), Holds: dials > 0 && dials <= 30}
}

func refreshOutage(l *lab) result {
	// Every client finds a credential due by half its life, and this one is still
	// valid at the callers' deadline.
	const lifetime, deadline = 70 * time.Second, 30 * time.Second
	credential := l.dueSoon
	if credential == nil {
		credential = l.credential
		l.fake.Update(func(m *imdstest.Machine) { m.CredentialLifetime = lifetime })
	}
	must(credential(context.Background()))
	time.Sleep(lifetime/2 + time.Second)
	l.fake.ClearRequests()
	l.fake.Inject(imdstest.Fault{Effect: imdstest.Status(http.StatusServiceUnavailable)})
	outcomes := credential.together(10, deadline)
	time.Sleep(time.Second) // for a refresh in the background
	if len(l.fake.Requests()) == 0 {
		return result{Err: "the credential was not due for refresh"}
	}
	times, failed := tally(outcomes)
	blocked := 0
	for _, took := range times {
		blocked += count(took > atOnce)
	}
	slowest := percentile(times, 100)
	return timed(fmt.Sprintf("%d failed, %d waited, slowest %s", failed, blocked, span(slowest)), failed, slowest, failed == 0 && blocked == 0)
}

func cold(call func(*lab) op) func(*lab) result {
	return func(l *lab) result {
		_, failed := tally(call(l).together(1000, 5*time.Second))
		requests := len(l.fake.Requests())
		r := result{Text: fmt.Sprintf("%s, %d failed", plural(requests, "request"), failed), Faults: failed, Cost: float64(requests)}
		if l.client == ours {
			single := newLab(l.cloud, ours)
			must(call(single)(context.Background()))
			one := len(single.fake.Requests())
			r.Text, r.Holds = fmt.Sprintf("%s (one caller: %d)", r.Text, one), failed == 0 && requests == one
		}
		return r
	}
}
