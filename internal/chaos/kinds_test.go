package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

// A kind is the plot of a schedule.
type kind string

const (
	storm        kind = "storm"              // many short faults on a new client
	stormLater   kind = "storm after a calm" // the same, on a client that has watched for minutes
	stormOnIdle  kind = "storm after idling" // the same, on a client left unused for up to a month
	lasting      kind = "lasting fault"      // one fault that outlasts what the client remembers
	slow         kind = "slow for minutes"   // every reply is slow, with watchers
	slowForHours kind = "slow for hours"     // the same for up to a day, with calls only
	crowd        kind = "crowd"              // several processes share a queue, which stalls
	pod          kind = "GKE pod"            // there are no feeds, and every watch must find that out
)

// kind gives small shares to the kinds that take long to play.
func (d dice) kind(c *cloud) kind {
	hasFeeds := len(c.feeds) > 0
	switch n := d.IntN(100); {
	case n < 3 && hasFeeds:
		return stormLater
	case n < 9:
		return stormOnIdle
	case n < 18:
		return lasting
	case n < 21:
		return slow
	case n < 25:
		return slowForHours
	case n < 29 && (c == onAWS || c == onGCP): // Azure's limit is reached long before its capacity
		return crowd
	case n < 34 && c == onGCP:
		return pod
	}
	return storm
}

// schedule may close the client part of the way through, if mayClose is set.
func (d dice) schedule(setup setup, mayClose bool) schedule {
	var s schedule
	switch c := setup.cloud; setup.kind {
	case storm:
		s = d.storm(c, d.oneIn(6))
	case stormLater:
		s = d.afterAGap(c, time.Minute+d.span(time.Minute), d.storm(c, d.oneIn(2)))
		s.add(d.span(firstWatchBy), watchPlan{stay: s.end - firstWatchBy})
	case stormOnIdle:
		gap := pick(d, time.Minute+d.span(30*time.Minute), 24*time.Hour+d.span(29*24*time.Hour))
		s = d.afterAGap(c, gap, d.storm(c, !d.oneIn(3)))
	case lasting:
		s = d.lasting(c)
	case slow:
		s = d.slow(c, 80*time.Second+d.span(time.Minute), true)
	case slowForHours:
		s = d.slow(c, time.Hour+d.pickSpan(2*time.Hour, 23*time.Hour), false)
	case crowd:
		s = d.crowd(setup)
	case pod:
		s = d.pod(c)
	}
	if setup.userCode.used {
		s.add(pick(d, 0, d.span(s.end/2)), breakUserCode)
	}
	if mayClose && d.oneIn(12) {
		s.add(d.span(s.end), closeClient)
	}
	if setup.kind == storm && d.oneIn(6) {
		d.addRush(&s, setup.cloud)
	}
	slices.SortStableFunc(s.steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	return s
}

// storm begins with an outage, which the first watcher meets, if that is asked for.
func (d dice) storm(c *cloud, outageFirst bool) schedule {
	var s schedule
	length := 20*time.Second + d.span(50*time.Second)
	if outageFirst {
		f := d.outage(c)
		f.For = firstWatchBy + d.pickSpan(100*time.Millisecond, 4*time.Second, 12*time.Second)
		s.add(0, f)
	}
	for range pick(d, 0, 1, 2, 3, 4, 6, 9, 14) {
		f, op := d.fault(c)
		at := d.span(length)
		if d.oneIn(6) {
			at = 0 // so that a cold client meets it
		}
		f.For = min(f.For, length+10*time.Second-at)
		s.add(at, f)
		for range d.IntN(4) {
			s.add(at+d.span(f.For), d.call(op))
		}
	}
	d.addProgram(&s, c, length)
	return s
}

// afterAGap puts off a schedule. Before the gap the client makes every call, and
// sees an event, which is then withdrawn without its knowing.
func (d dice) afterAGap(c *cloud, gap time.Duration, later schedule) schedule {
	s := schedule{end: gap + later.end}
	if len(c.feeds) > 0 {
		f := pick(d, c.feeds...)
		e := imdstest.Event{ID: f.name, Code: pick(d, slices.Sorted(maps.Keys(f.kinds))...)}
		if f.list {
			e.ID = "event-before-the-gap"
		}
		s.add(0, publish{f.name, e, 10 * time.Minute})
		s.add(15*time.Second, withdraw{f.name, e.ID})
	}
	d.addEveryCall(&s, c, 0)
	for _, st := range later.steps {
		if p, ok := st.do.(publish); ok {
			p.notBefore += gap
			st.do = p
		}
		s.add(gap+st.at, st.do)
	}
	return s
}

func (d dice) lasting(c *cloud) schedule {
	var s schedule
	f, op := d.fault(c)
	if d.oneIn(2) {
		f = d.outage(c)
	}
	if f.name != "endless body" {
		f.Skip, f.Count = 0, 0
	}
	at := pick(d, 0, d.span(10*time.Second), d.span(70*time.Second))
	f.For = 70*time.Second + d.span(30*time.Second)
	s.add(at, f)
	// A call fails for long enough to open a breaker, and then another path is read.
	asked := at + d.span(40*time.Second)
	s.add(asked, callPlan{op: op, callers: 1})
	s.add(asked+defaultBudget+d.span(time.Second), callPlan{op: opGet, callers: 1})
	d.addProgram(&s, c, at+f.For)
	return s
}

// slow asks for every cached value in rounds. The machine changes before each, and
// each call is made twice: the first starts a refresh, and the second must see it.
func (d dice) slow(c *cloud, length time.Duration, watched bool) schedule {
	var s schedule
	delay := 300*time.Millisecond + d.pickSpan(time.Second, maxDelay-300*time.Millisecond)
	from := pick(d, 0, 15*time.Second)
	if from > 0 {
		d.addEveryCall(&s, c, 0)
	}
	s.add(from, &fault{name: fmt.Sprint("steady delay ", delay), Fault: imdstest.Fault{Effect: imdstest.Delay(delay), For: length}, slowBy: delay})
	length += from
	for range 2 + min(int(length/time.Hour), 4) {
		at := d.span(length)
		s.add(d.span(at), pick(d, changeMachine, changeMachine, rotate))
		for _, op := range slices.Compact(slices.Clone(c.ops)) {
			if !op.cached() && op != opCredentials && !d.oneIn(4) {
				continue
			}
			plan := callPlan{op: op, callers: 1, deadline: pick(d, time.Minute, defaultBudget+longestRead*delay)}
			first := at + d.span(5*time.Second)
			for _, at := range []time.Duration{first, first + defaultBudget + longestRead*delay + margin} {
				if at < length {
					s.add(at, plan)
				}
			}
		}
	}
	d.addCalm(&s, c, length)
	if watched && len(c.feeds) > 0 {
		d.addEvents(&s, c, length)
		d.addWatchers(&s, c, length)
	}
	return s
}

// stallRecoversIn is how long a queue may take to get back to normal.
const stallRecoversIn = 20 * time.Second

// crowd keeps the queue between 40 and 60% busy, if all its clients behave.
func (d dice) crowd(setup setup) schedule {
	c, neighbours := setup.cloud, 3+d.IntN(4)
	perMinute := float64(neighbours) * setup.requestsPerMinute(c.feeds[0])
	for _, f := range c.feeds {
		perMinute += setup.requestsPerMinute(f)
	}
	perRequest := time.Duration((0.4 + 0.2*d.Float64()) * float64(time.Minute) / perMinute)
	stallAt, stall := 10*time.Second+d.span(5*time.Second), 2*time.Second+d.span(3*time.Second)
	s := schedule{end: stallAt + stall + stallRecoversIn + 25*time.Second}

	// The stall is injected first, since the first fault to affect a request wins.
	s.add(0, &fault{
		name:      fmt.Sprintf("stall of %v after %v", stall, stallAt),
		Fault:     imdstest.Fault{Effect: imdstest.Queue(stall), After: stallAt, For: 2 * time.Second, Count: 1},
		aftermath: stall + stallRecoversIn,
	})
	s.add(0, &fault{
		name:   fmt.Sprint("queue at ", perRequest),
		Fault:  imdstest.Fault{Effect: imdstest.Queue(perRequest), For: s.end},
		slowBy: time.Duration(neighbours+len(c.feeds)) * perRequest,
	})
	for range neighbours {
		at := d.span(5 * time.Second)
		s.add(at, neighbour{stay: s.end - at})
	}
	s.add(d.span(firstWatchBy), watchPlan{stay: s.end - firstWatchBy})
	f := c.feeds[0]
	notice := imdstest.Event{ID: f.name, Code: pick(d, slices.Sorted(maps.Keys(f.kinds))...)}
	s.add(d.span(s.end-20*time.Second), publish{f.name, notice, s.end + time.Minute})
	return s
}

func (d dice) pod(c *cloud) schedule {
	const length = 20 * time.Second
	s := schedule{end: length + 2*hiddenWithin}
	for range 1 + d.IntN(3) {
		f, _ := d.fault(c)
		if f.form&hollow == 0 { // an empty object is a true answer of one feed
			f.For = min(f.For, 12*time.Second)
			s.add(pick(d, 0, d.span(length/2)), f)
		}
	}
	d.addWatchers(&s, c, length)
	return s
}

// addProgram adds what the program and the cloud do during the trouble, and the
// calm after it.
func (d dice) addProgram(s *schedule, c *cloud, length time.Duration) {
	for range d.IntN(6) {
		at, j := d.span(length), pick(d, revokeTokens, revokeTokens, dropConnections, rotate, changeMachine, changeMachine, offerExpired)
		if s.add(at, j); j == offerExpired {
			s.add(at+d.span(length-at+time.Second), offerValid)
		}
	}
	for range 5 + d.IntN(25) {
		s.add(d.span(length), d.call(pick(d, c.ops...)))
	}
	if d.oneIn(3) {
		// A busy part of the program asks over and over.
		at, gap := d.span(length), d.pickSpan(200*time.Millisecond, time.Second)
		ops := []op{pick(d, c.ops...), pick(d, c.ops...), c.ops[len(c.ops)-1]}[:1+d.IntN(3)]
		for i := 0; i < 80 && at < length; i, at = i+1, at+gap {
			plan := d.call(pick(d, ops...))
			plan.callers = 1
			s.add(at, plan)
		}
	}
	d.addCalm(s, c, length)
	if len(c.feeds) > 0 {
		d.addEvents(s, c, length)
		d.addWatchers(s, c, length)
	}
}

// addRush makes every call at once during a fault, which is more than some clouds'
// rate limits allow.
func (d dice) addRush(s *schedule, c *cloud) {
	for _, st := range s.steps {
		if f, ok := st.do.(*fault); ok && f.Path == "" {
			at, deadline := st.at+d.span(f.For/4+time.Millisecond), pick(d, 0, d.span(defaultBudget))
			for _, op := range slices.Compact(slices.Clone(c.ops)) {
				s.add(at+d.span(time.Millisecond), callPlan{op: op, callers: 1, deadline: deadline})
			}
			return
		}
	}
}

// addCalm ends the schedule. Once all is well, every call must work again.
func (d dice) addCalm(s *schedule, c *cloud, length time.Duration) {
	for _, st := range s.steps {
		if f, ok := st.do.(*fault); ok {
			length = max(length, st.at+f.For+f.retryAfter)
		}
	}
	s.end = d.addEveryCall(s, c, length+callsRecoverIn+time.Second)
}

// addEveryCall adds them a second apart, and returns the time after the last.
func (d dice) addEveryCall(s *schedule, c *cloud, at time.Duration) time.Duration {
	for _, op := range slices.Compact(slices.Clone(c.ops)) {
		s.add(at+d.span(time.Millisecond), callPlan{op: op, callers: 1, deadline: time.Minute})
		at += time.Second
	}
	return at
}
