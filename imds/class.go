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
	// pollInterval is set for polls and Vouch. While they fail in a watch, they are
	// sent no more often than this, unless the budget for repeats allows an early retry.
	pollInterval time.Duration

	// obeysBreaker is set for reads and credentials. Only these are refused while the
	// breaker is open, and only their failures open it. A success in any class
	// that shares the breaker closes it.
	obeysBreaker bool
	breaker      *breaker.Breaker[flight.Key]

	limiter  *pace.Limiter
	priority pace.Priority
	slots    *pace.Slots

	latency   pace.Latency
	throttled atomic.Pointer[throttling] // the latest Retry-After, for metadata and credentials only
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

	limits := newRateLimits(p, o.Rate)
	forCalls := func(name string, limit rateLimit) *requestClass {
		return &requestClass{name: name, policy: callPolicy, breaker: breaker.New[flight.Key](o.BreakAfter), obeysBreaker: true, limiter: limit.limiter, slots: limit.slots}
	}
	metadata, credentials := forCalls("metadata", limits.metadata), forCalls("credentials", limits.credentials)

	atPollPriority := func(name string, policy retry.Policy) *requestClass {
		return &requestClass{name: name, policy: policy, breaker: metadata.breaker, limiter: limits.polls, priority: pace.Poll}
	}
	classes := requestClasses{
		metadata:    metadata,
		credentials: credentials,
		urgent:      &requestClass{name: "urgent", policy: callPolicy, breaker: metadata.breaker, limiter: limits.polls, priority: pace.Urgent},
		token:       atPollPriority("token", retry.Policy{Hedge: hedge}),
		longPoll:    atPollPriority("long poll", retry.Policy{MaxAttempts: 1}),
		vouch:       atPollPriority("vouch", retry.Policy{Hedge: hedge}),
		local:       &requestClass{name: "local", policy: callPolicy},
	}
	classes.token.breaker = nil // Getting a token does not show that the service can answer reads.
	classes.vouch.pollInterval = vouchRepeatAfter
	return classes
}

// newPollClass returns the class for one feed's polls. They ignore Options.Retry,
// because nothing may slow them down.
func (c *Client) newPollClass(interval time.Duration) *requestClass {
	token := c.classes.token // Polls depend on token requests, and have the same policy and limiter.
	return &requestClass{
		name: "poll", policy: token.policy, pollInterval: interval,
		breaker: c.classes.metadata.breaker, limiter: token.limiter, priority: pace.Poll,
	}
}

// isFrequentPoll reports whether the class polls as often as only a preemption feed does.
func (class *requestClass) isFrequentPoll() bool {
	return class.pollInterval > 0 && class.pollInterval <= 2*time.Second
}
