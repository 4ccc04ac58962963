package imds

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/breaker"
	"github.com/cloudmeta/cloudmeta/imds/internal/flight"
	"github.com/cloudmeta/cloudmeta/imds/internal/pace"
	"github.com/cloudmeta/cloudmeta/retry"
)

// A requestClass is the policy for one kind of work. Every call belongs to one,
// and so do the requests that it sends.
type requestClass struct {
	name   string
	policy retry.Policy
	// pollInterval is set for requests that are sent again and again. They keep to
	// it while they fail, unless the budget pays for an early retry.
	pollInterval time.Duration

	// Every class with a breaker reports its successes. Only one that is refusedWhenOpen
	// also reports its failures.
	breaker         *breaker.Breaker[flight.Key]
	refusedWhenOpen bool

	limiter  *pace.Limiter
	priority pace.Priority
	slots    *pace.Slots

	latency   pace.Latency
	throttled atomic.Pointer[throttling] // the latest Retry-After, in a class of calls
}

// requestClasses are a client's classes. Each feed has one of its own as well.
type requestClasses struct {
	metadata    *requestClass
	credentials *requestClass
	urgent      *requestClass // Approve and detection, which no breaker stops
	token       *requestClass // requests for the session token, which carry none
	longPoll    *requestClass
	vouch       *requestClass // Provider.Vouch
	local       *requestClass // the provider's Local source
}

func (c *Client) newRequestClasses() requestClasses {
	p, o := c.provider, c.options
	hedge := cmp.Or(p.Hedge, time.Second)
	callPolicy := o.Retry
	callPolicy.Hedge = cmp.Or(callPolicy.Hedge, hedge)

	// Calls and polls share the provider's rate, and part of it is kept for polls.
	reserve := 0
	if len(p.Feeds) > 0 {
		reserve = min(p.Rate.Requests*2/5, 10)
	}
	pollLimiter := p.Rate.newLimiter(reserve)
	limiter, slots := pollLimiter, pace.NewSlots(p.Rate.InFlight)
	if o.Rate != nil {
		limiter, slots = o.Rate.newLimiter(0), pace.NewSlots(o.Rate.InFlight) // Options.Rate limits calls, not polls.
		if *o.Rate == (Rate{}) {
			pollLimiter, p.CredentialsRate = nil, Rate{}
		}
	}
	forCalls := func(name string) *requestClass {
		return &requestClass{name: name, policy: callPolicy, breaker: breaker.New[flight.Key](o.BreakAfter), refusedWhenOpen: true, limiter: limiter, slots: slots}
	}
	metadata, credentials := forCalls("metadata"), forCalls("credentials")
	if rate := p.CredentialsRate; rate != (Rate{}) {
		credentials.limiter, credentials.slots = rate.newLimiter(0), pace.NewSlots(rate.InFlight)
	}

	forPolls := func(name string, policy retry.Policy) *requestClass {
		return &requestClass{name: name, policy: policy, breaker: metadata.breaker, limiter: pollLimiter, priority: pace.Poll}
	}
	classes := requestClasses{
		metadata:    metadata,
		credentials: credentials,
		urgent:      &requestClass{name: "urgent", policy: callPolicy, breaker: metadata.breaker, limiter: pollLimiter, priority: pace.Urgent},
		token:       forPolls("token", retry.Policy{Hedge: hedge}),
		longPoll:    forPolls("long poll", retry.Policy{MaxAttempts: 1}),
		vouch:       forPolls("vouch", retry.Policy{Hedge: hedge, MaxAttempts: 2}),
		local:       &requestClass{name: "local", policy: callPolicy},
	}
	classes.token.breaker = nil // Getting a token does not show that the service can answer reads.
	classes.vouch.pollInterval = defaultPollInterval
	return classes
}

// newPollClass returns the class for one feed's polls. They ignore Options.Retry,
// because nothing may slow them down.
func (c *Client) newPollClass(interval time.Duration) *requestClass {
	token := c.classes.token
	return &requestClass{
		name: "poll", policy: token.policy, pollInterval: interval,
		breaker: c.classes.metadata.breaker, limiter: token.limiter, priority: pace.Poll,
	}
}

// isUrgentPoll reports whether the class polls as often as only a preemption feed does.
func (class *requestClass) isUrgentPoll() bool {
	return class.pollInterval > 0 && class.pollInterval <= recoveryInterval
}

func (r Rate) newLimiter(reserve int) *pace.Limiter {
	return pace.NewLimiter(pace.Config{Requests: r.Requests, Per: r.Per, Reserve: reserve, OnlyAfter429: r.Optional})
}

// usualLatency is how long the class's requests have lately taken. Each class has
// its own figure, so that one slow path does not make a poll patient.
func (c *Client) usualLatency(class *requestClass) time.Duration {
	latency, ok := class.latency.Median()
	if !ok {
		latency, _ = c.latency.Median()
	}
	return latency
}
