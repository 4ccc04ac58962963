package imds

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/breaker"
	"github.com/cloudmeta/cloudmeta/imds/internal/flight"
	"github.com/cloudmeta/cloudmeta/imds/internal/pace"
	"github.com/cloudmeta/cloudmeta/retry"
)

// A lane is the policy for one class of work.
type lane struct {
	name    string
	policy  retry.Policy
	breaker *breaker.Breaker[flight.Key] // hears of successes
	gated   bool                         // the breaker also hears of failures, and can refuse calls
	pacer   *pace.Pacer
	class   pace.Class
	slots   *pace.Slots   // nil for no limit
	maxWait time.Duration // if set, caps Retry-After
	opening bool          // gets the session token, so carries none

	throttled *atomic.Pointer[throttling] // of a gated lane: the latest Retry-After
	latency   *atomic.Int64               // of a feed's lane: how long the latest answer took
}

// maxHoldOff is the most that one request's Retry-After may delay another, or a
// preemption poll.
const maxHoldOff = 2 * time.Second

type throttling struct {
	until time.Time
	cause *Error
}

type lanes struct {
	metadata, credentials lane
	urgent                lane // Approve and detection
	poll, longPoll, vouch lane
	session               lane
	local                 lane
}

func (c *Client) newLanes(o Options) lanes {
	p := c.provider
	hedge := cmp.Or(p.Hedge, time.Second)
	o.Retry.Hedge = cmp.Or(o.Retry.Hedge, hedge)
	reserve := 0
	if len(p.Feeds) > 0 {
		reserve = min(p.Rate.Requests*2/5, 10)
	}

	var l lanes
	l.metadata = lane{name: "metadata", policy: o.Retry, gated: true}
	l.metadata.limit(p.Rate, reserve)
	pollPacer := l.metadata.pacer
	if o.Rate != nil {
		l.metadata.limit(*o.Rate, 0) // however low, it does not slow the polls
		if *o.Rate == (Rate{}) {
			pollPacer, p.CredentialsRate = nil, Rate{}
		}
	}
	l.credentials = l.metadata
	l.credentials.name = "credentials"
	if p.CredentialsRate != (Rate{}) {
		l.credentials.limit(p.CredentialsRate, 0)
	}
	for _, gated := range []*lane{&l.metadata, &l.credentials} {
		gated.breaker, gated.throttled = c.newBreaker(gated.name, o.BreakAfter), new(atomic.Pointer[throttling])
	}

	l.poll = lane{
		name: "poll", policy: retry.Policy{Hedge: hedge}, breaker: l.metadata.breaker,
		pacer: pollPacer, class: pace.Poll, maxWait: maxHoldOff,
	}
	l.vouch = l.poll
	l.vouch.name = "vouch"
	l.longPoll = l.poll
	l.longPoll.name, l.longPoll.policy = "long poll", retry.Policy{MaxAttempts: 1}
	l.urgent = l.poll
	l.urgent.name, l.urgent.policy, l.urgent.maxWait, l.urgent.class = "urgent", o.Retry, 0, pace.Urgent
	// Polls depend on the token, so it goes at their pace. Getting one does not
	// show that the service can answer reads, so no breaker hears of it.
	l.session = lane{name: "session", policy: l.poll.policy, pacer: pollPacer, class: pace.Poll, opening: true}
	l.local = lane{name: "local", policy: o.Retry}
	return l
}

func (l *lane) limit(r Rate, reserve int) {
	l.pacer = pace.New(pace.Config{Requests: r.Requests, Per: r.Per, Reserve: reserve, Optional: r.Optional})
	l.slots = pace.NewSlots(r.InFlight)
}

func (c *Client) newBreaker(name string, after time.Duration) *breaker.Breaker[flight.Key] {
	if after < 0 {
		return nil
	}
	return breaker.New[flight.Key](cmp.Or(after, 10*time.Second), func(open bool, cause error) {
		level, message := slog.LevelInfo, "circuit breaker closed"
		if open {
			level, message = slog.LevelWarn, "circuit breaker open"
		}
		c.log(context.Background(), level, message, cause, slog.String("breaker", name))
	})
}
