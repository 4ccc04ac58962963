package main

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

const (
	// spacing keeps calls under every cloud's rate, so that pacing adds no wait.
	spacing = 100 * time.Millisecond
	// atOnce is far above a read on loopback, and below any retry's delay.
	atOnce = 50 * time.Millisecond
	// longDeadline is past any cell's limit.
	longDeadline = time.Hour
)

func hopLimitWithFallback(l *lab) result {
	l.fake.Update(func(m *imdstest.Machine) { m.AWS.AllowIMDSv1 = true })
	l.fake.Inject(imdstest.Fault{Effect: imdstest.HopLimit()})
	outcomes := []outcome{l.read(0).within(noDeadline), l.read(1).within(noDeadline)}
	first, next := outcomes[0], outcomes[1]
	_, failed := tally(outcomes)
	return timed(fmt.Sprintf("%v, then %v", first, next), failed, first.took+next.took,
		failed == 0 && first.took <= time.Second && next.took <= atOnce)
}

func hopLimit(deadline time.Duration) func(*lab) result {
	return func(l *lab) result {
		l.fake.Inject(imdstest.Fault{Effect: imdstest.HopLimit()})
		o := l.read(0).within(deadline)
		r := o.result(errors.Is(o.err, aws.ErrHopLimit))
		if o.err != nil && !strings.Contains(o.err.Error(), "hop") {
			r.Text, r.Faults = r.Text+", cause not named", r.Faults+1
		}
		return r
	}
}

func revoked(l *lab) result {
	l.warm()
	l.fake.RevokeTokens()
	times, failed := tally(l.read(0).together(50, noDeadline))
	slowest := percentile(times, 100)
	puts := l.requests(func(r imdstest.Request) bool { return r.Method == http.MethodPut })
	return timed(fmt.Sprintf("%s, %s, %d failed", span(slowest), plural(puts, "token request"), failed), failed, slowest,
		slowest <= 50*time.Millisecond && puts == 1 && failed == 0)
}

func hangOnce(method string) func(*lab) result {
	return func(l *lab) result {
		l.fake.Inject(imdstest.Fault{Effect: imdstest.Hang(), Method: method, Count: 1})
		o := l.read(0).within(noDeadline)
		return o.result(o.err == nil && o.took <= hangBound(l.cloud))
	}
}

func hangOften(l *lab) result {
	l.warm()
	l.fake.Inject(imdstest.Fault{Effect: imdstest.Hang(), Every: 20})
	outcomes := make([]outcome, 200)
	for i := range outcomes {
		outcomes[i] = l.read(i).within(2 * time.Second)
		time.Sleep(spacing)
	}
	times, failed := tally(outcomes)
	p99 := percentile(times, 99)
	return timed(fmt.Sprintf("p99 %s, %d failed", span(p99), failed), failed, p99, failed == 0 && p99 <= hangBound(l.cloud))
}

func slow(reply time.Duration) func(*lab) result {
	return func(l *lab) result {
		l.fake.Inject(imdstest.Fault{Effect: imdstest.Delay(reply)})
		o := l.read(0).within(time.Minute)
		return o.result(o.err == nil)
	}
}

const retryAfter = 3 * time.Second

// throttle also returns the number of retries that came too early.
func throttle(l *lab, deadline time.Duration) (o outcome, early int) {
	l.warm()
	l.fake.Inject(imdstest.Fault{Effect: imdstest.Throttle(retryAfter), For: retryAfter})
	o = l.read(0).within(deadline)
	return o, l.requests(func(r imdstest.Request) bool { return r.Status == http.StatusTooManyRequests }) - 1
}

func throttled(l *lab) result {
	o, early := throttle(l, time.Minute)
	return timed(fmt.Sprintf("%v, retries sent too early: %d", o, early), count(o.err != nil)+count(early > 0), o.took,
		o.err == nil && early == 0 && o.took <= retryAfter+atOnce)
}

func throttledPastDeadline(l *lab) result {
	o, _ := throttle(l, time.Second)
	return o.result(errors.Is(o.err, imds.ErrThrottled) && o.took <= atOnce)
}

func gone(length time.Duration) func(*lab) result {
	return func(l *lab) result {
		l.fake.Inject(imdstest.Fault{Effect: imdstest.Status(http.StatusGone), For: length})
		o := l.read(0).within(longDeadline)
		if o.err != nil {
			return o.result(false)
		}
		return afterHealing(o.took-length, 2*time.Second)
	}
}

func afterHealing(late, bound time.Duration) result {
	return timed(span(late)+" after recovery", 0, late, late <= bound)
}
