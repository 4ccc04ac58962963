package imds

import "time"

// The client times its answers, so that it does not take a service that is slow for
// everyone for one that has hung. Hedges and the wait for Vouch go by that figure.

// maxHedgeDelay is the longest delay before a hedge, however slow the service is.
const maxHedgeDelay = 8 * time.Second

func (c *Client) observeLatency(class *requestClass, took time.Duration) {
	if class != c.classes.longPoll { // A long poll is slow on purpose.
		class.latency.Observe(took)
		c.latency.Observe(took)
	}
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

// untilOverdue returns how much longer the request can take and still be normal.
// That is twice the usual latency, and at least Provider.Hedge.
func (f *fetch) untilOverdue() time.Duration {
	class := f.conn.class
	delay := max(class.policy.Hedge, min(2*f.conn.client.usualLatency(class), maxHedgeDelay))
	// While the call's other requests are being answered, this one may only be
	// queued behind them.
	p, _ := f.conn.flight.Progress()
	wait := delay - time.Since(p.LastAnswer)
	if f.inFlight.Load() == 1 {
		wait = max(wait, delay-time.Since(f.tracker.state().LastSent))
	}
	return wait
}
