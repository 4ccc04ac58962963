package imds

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/cloudmeta/cloudmeta/internal/breaker"
	"github.com/cloudmeta/cloudmeta/internal/flight"
	"github.com/cloudmeta/cloudmeta/internal/pace"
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
	slots   *semaphore.Weighted // nil for no limit
	maxWait time.Duration       // if set, caps Retry-After
	opening bool                // gets the session token, so carries none
}

type lanes struct {
	metadata, credentials lane
	ungated               lane // Approve and detection
	poll, longPoll        lane
	session               lane
	local                 lane
}

func (c *Client) newLanes(o Options) lanes {
	rate, credentialsRate := c.provider.Rate, c.provider.CredentialsRate
	if o.Rate != nil {
		rate, credentialsRate = *o.Rate, Rate{}
	}
	reserve := 0
	if len(c.provider.Feeds) > 0 {
		reserve = min(rate.Requests*2/5, 10)
	}
	hedge := cmp.Or(c.provider.Hedge, time.Second)
	o.Retry.Hedge = cmp.Or(o.Retry.Hedge, hedge)

	var l lanes
	l.metadata = lane{name: "metadata", policy: o.Retry, gated: true}
	l.metadata.limit(rate, reserve)
	l.credentials = l.metadata
	l.credentials.name = "credentials"
	if credentialsRate != (Rate{}) {
		l.credentials.limit(credentialsRate, 0)
	}
	l.metadata.breaker = c.newBreaker(l.metadata.name, o.BreakAfter)
	l.credentials.breaker = c.newBreaker(l.credentials.name, o.BreakAfter)

	l.ungated = l.metadata
	l.ungated.name, l.ungated.gated = "ungated", false
	l.poll = lane{
		name: "poll", policy: retry.Policy{Hedge: hedge}, breaker: l.metadata.breaker,
		pacer: l.metadata.pacer, class: pace.Poll, maxWait: 2 * time.Second,
	}
	l.longPoll = l.poll
	l.longPoll.name, l.longPoll.policy = "long poll", retry.Policy{MaxAttempts: 1}
	// Polls depend on the token, so it goes at their pace. Getting one does not
	// show that the service can answer reads, so no breaker hears of it.
	l.session = lane{name: "session", policy: l.poll.policy, pacer: l.poll.pacer, class: pace.Poll, opening: true}
	l.local = lane{name: "local", policy: o.Retry}
	return l
}

func (l *lane) limit(r Rate, reserve int) {
	l.pacer = pace.New(pace.Config{Requests: r.Requests, Per: r.Per, Reserve: reserve, Optional: r.Optional})
	l.slots = nil
	if r.InFlight > 0 {
		l.slots = semaphore.NewWeighted(int64(r.InFlight))
	}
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
