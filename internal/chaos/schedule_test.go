package chaos

import (
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

// A setup is the machine and client that a schedule plays on.
type setup struct {
	cloud           *cloud
	kind            kind
	interfaces      int
	spot, discover  bool
	cacheFor        time.Duration // 0 is the defaults
	credentialsLast time.Duration // 0 is the cloud's usual
	clockOffset     time.Duration // how far the service's clock is ahead
	noDate          bool
	userCode        userCode

	imdsV1                     bool          // AWS
	standardIP                 bool          // Azure
	firstEventsDelay           time.Duration // Azure
	gracefulStop, noLongPoll   bool          // GCP
	drive, dhcp, neutronLimits bool          // OpenStack
}

// A schedule is a time of trouble, then a calm in which the client must recover.
type schedule struct {
	steps []step // in order of time
	end   time.Duration
}

type step struct {
	at time.Duration
	do action
}

// An action is one of *fault, publish, withdraw, watchPlan, callPlan,
// neighbour and jolt.
type action any

type publish struct {
	feed      string
	event     imdstest.Event
	notBefore time.Duration // from the start of the schedule
}

type withdraw struct{ feed, id string }

// A neighbour is another process on the machine, which watches the preemption feed.
type neighbour struct{ stay time.Duration }

// A jolt is a change that takes no time.
type jolt string

const (
	revokeTokens    jolt = "revoke session tokens"
	dropConnections jolt = "drop connections"
	rotate          jolt = "rotate credentials"
	offerExpired    jolt = "offer expired credentials"
	offerValid      jolt = "offer valid credentials"
	changeMachine   jolt = "change a tag and an address"
	breakUserCode   jolt = "break the user's code"
	closeClient     jolt = "close the client"
)

type watchPlan struct {
	feeds   []string
	foreign bool
	resync  time.Duration
	body    time.Duration // how long each turn of the loop takes
	stay    time.Duration // until its context is cancelled
	turns   int           // if positive, it breaks out after this many
}

type callPlan struct {
	op       op
	arg      string        // a scope, or an event's ID
	callers  int           // at the same instant
	apart    bool          // each caller has a scope of its own
	deadline time.Duration // 0 is none
	cancel   time.Duration // 0 is never
}

type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 0x636c6f7564))} }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// span is up to limit, in steps so fine that no two things coincide by chance.
func (d dice) span(limit time.Duration) time.Duration {
	return time.Microsecond * time.Duration(1+d.Int64N(int64(limit/time.Microsecond)))
}

func (d dice) pickSpan(limits ...time.Duration) time.Duration { return d.span(pick(d, limits...)) }

func (d dice) setup(c *cloud) setup {
	s := setup{
		cloud: c, kind: d.kind(c), interfaces: 1 + d.IntN(3), discover: d.oneIn(2),
		cacheFor:        pick(d, 0, time.Second, 5*time.Second, 10*time.Second),
		credentialsLast: pick(d, 0, 20*time.Second, time.Minute, 6*time.Minute),
	}
	if d.oneIn(6) {
		s.clockOffset = pick(d, time.Second, -time.Second) * time.Duration(pick(d, 2, 45, 3600, 3600, 30*3600))
	}
	s.noDate = d.oneIn(8)
	if d.oneIn(8) {
		s.userCode = userCode{panics: d.oneIn(3), level: pick(d, slog.LevelInfo, slog.LevelDebug), hooks: d.oneIn(3), used: true}
	}
	switch c {
	case onAWS:
		s.spot, s.imdsV1 = d.oneIn(2), d.oneIn(2)
	case onAzure:
		s.spot, s.standardIP = d.oneIn(2), !d.oneIn(3)
		if s.kind == storm && d.oneIn(8) {
			s.firstEventsDelay = d.span(time.Minute)
		}
	case onGCP:
		s.spot, s.gracefulStop, s.noLongPoll = d.oneIn(2), d.oneIn(2), d.oneIn(8)
	case onOpenStack:
		s.drive, s.neutronLimits, s.dhcp = d.oneIn(2), d.oneIn(3), s.interfaces == 1 && d.oneIn(2)
		s.discover = s.discover || s.drive // no drive is sought when an endpoint is set
	}
	return s
}

func (s setup) String() string {
	text := fmt.Sprintf("%s, %s, %d interfaces, cache %v, credentials %v", s.cloud.name, s.kind, s.interfaces, s.cacheFor, s.credentialsLast)
	switches := map[string]bool{
		"spot": s.spot, "discovery": s.discover, "IMDSv1": s.imdsV1, "standard IP": s.standardIP,
		"graceful shutdown": s.gracefulStop, "no long poll": s.noLongPoll, "drive": s.drive, "DHCP": s.dhcp,
		"rate limit": s.neutronLimits, fmt.Sprint("first events take ", s.firstEventsDelay): s.firstEventsDelay > 0,
		fmt.Sprint("clock off by ", s.clockOffset): s.clockOffset != 0, "no Date": s.noDate, s.userCode.String(): s.userCode.used,
	}
	for _, name := range slices.Sorted(maps.Keys(switches)) {
		if switches[name] {
			text += ", " + name
		}
	}
	return text
}

func (s *schedule) add(at time.Duration, do action) { s.steps = append(s.steps, step{at, do}) }

func (d dice) call(op op) callPlan {
	plan := callPlan{op: op, callers: pick(d, 1, 1, 1, 2, 8)}
	if !d.oneIn(3) {
		plan.deadline = d.pickSpan(50*time.Millisecond, 2*time.Second, 10*time.Second, 45*time.Second)
	}
	if d.oneIn(5) {
		plan.cancel = d.pickSpan(300*time.Millisecond, 5*time.Second)
	}
	if op == opCredentials && d.oneIn(3) {
		plan.arg = fmt.Sprintf("https://scope-%d.invalid", d.IntN(8))
		if plan.apart = d.oneIn(2); plan.apart {
			plan.callers = pick(d, 2, 8, 24)
		}
	}
	return plan
}

func (d dice) addEvents(s *schedule, c *cloud, length time.Duration) {
	for range 1 + d.IntN(10) {
		f := pick(d, c.feeds[0], pick(d, c.feeds...))
		e := imdstest.Event{ID: f.name, Code: pick(d, slices.Sorted(maps.Keys(f.kinds))...)}
		if f.list {
			e.ID = fmt.Sprintf("event-%08x", d.Uint32())
		}
		if c == onAzure {
			// The names are near misses of this VM's, which is web_37.
			e.Resources = pick(d, nil, nil, []string{"web_3"}, []string{"web_370", "web000011"}, []string{"web_38", "web_37"})
		}
		at := d.span(length)
		announce := func() { s.add(at, publish{f.name, e, time.Duration(60+d.IntN(900)) * time.Second}) }
		announce()
		if c == onAzure && d.oneIn(3) {
			plan := d.call(opApprove)
			plan.arg = e.ID
			s.add(min(at+d.span(10*time.Second), length), plan)
		} else {
			for range d.IntN(3) {
				at += d.pickSpan(2*time.Second, 15*time.Second)
				e.Started, e.State = d.oneIn(2), pick(d, "", "", "", "completed", "canceled")
				announce()
			}
		}
		if !d.oneIn(4) {
			s.add(at+d.pickSpan(2*time.Second, 15*time.Second, 40*time.Second), withdraw{f.name, e.ID})
		}
	}
	s.steps = slices.DeleteFunc(s.steps, func(st step) bool { return st.at >= s.end })
}

const firstWatchBy = time.Second

// addWatchers usually has the first begin within firstWatchBy, and stay to the end.
func (d dice) addWatchers(s *schedule, c *cloud, length time.Duration) {
	for i := range 1 + d.IntN(5) {
		at := d.span(length)
		plan := watchPlan{foreign: d.oneIn(2), resync: pick(d, 0, 0, 5*time.Second)}
		if i == 0 && !d.oneIn(4) {
			at = d.span(firstWatchBy)
			plan.stay = s.end - at
			s.add(at, plan)
			continue
		}
		plan.stay = min(d.pickSpan(time.Second, 20*time.Second, 2*time.Minute), s.end-at)
		if !d.oneIn(3) {
			plan.body = d.pickSpan(2*time.Second, 40*time.Second)
		}
		if d.oneIn(4) {
			plan.turns = 1 + d.IntN(4)
		}
		if d.oneIn(3) {
			plan.feeds = []string{pick(d, c.feeds...).name}
		}
		s.add(at, plan)
	}
}

func describe(do action) string {
	switch do := do.(type) {
	case *fault:
		return "FAULT " + do.String()
	case publish:
		e := do.event
		return fmt.Sprintf("PUBLISH %s/%s %s at %v started=%t state=%q resources=%q", do.feed, e.ID, e.Code, do.notBefore, e.Started, e.State, e.Resources)
	case withdraw:
		return fmt.Sprintf("WITHDRAW %s/%s", do.feed, do.id)
	case watchPlan:
		return fmt.Sprintf("watch feeds=%q foreign=%t resync=%v body=%v stay=%v turns=%d", do.feeds, do.foreign, do.resync, do.body, do.stay, do.turns)
	case neighbour:
		return fmt.Sprint("NEIGHBOUR watches for ", do.stay)
	case callPlan:
		return fmt.Sprintf("call %s(%s) x%d apart=%t deadline=%v cancel=%v", do.op, do.arg, do.callers, do.apart, do.deadline, do.cancel)
	}
	return fmt.Sprint("JOLT ", do)
}
