package imds

import "time"

// The client times its answers, so that it does not take a service that is slow for
// everyone for one that has hung. Hedges and the wait for Vouch go by that figure.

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
