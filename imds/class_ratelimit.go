package imds

import "github.com/cloudmeta/cloudmeta/imds/internal/pace"

// A rateLimit bounds how often requests are sent, and how many are under way.
type rateLimit struct {
	limiter *pace.Limiter
	slots   *pace.Slots
}

// rateLimits are a client's limits. They may share a limiter.
type rateLimits struct {
	metadata, credentials rateLimit
	polls                 *pace.Limiter
}

// newRateLimits returns the provider's limits, with Options.Rate applied.
func newRateLimits(p Provider, override *Rate) rateLimits {
	if override != nil && *override == (Rate{}) {
		return rateLimits{}
	}
	// Calls and polls share the provider's rate, and part of it is kept for polls.
	reserve := 0
	if len(p.Feeds) > 0 {
		reserve = min(p.Rate.Requests*2/5, 10)
	}
	shared := p.Rate.newLimit(reserve)
	limits := rateLimits{metadata: shared, polls: shared.limiter}
	if override != nil {
		limits.metadata = override.newLimit(0) // It limits calls, not polls.
	}
	limits.credentials = limits.metadata
	if p.CredentialsRate != (Rate{}) {
		limits.credentials = p.CredentialsRate.newLimit(0)
	}
	return limits
}

func (r Rate) newLimit(reserve int) rateLimit {
	limiter := pace.NewLimiter(pace.Config{Requests: r.Requests, Per: r.Per, Reserve: reserve, OnlyAfter429: r.Optional})
	return rateLimit{limiter, pace.NewSlots(r.InFlight)}
}
