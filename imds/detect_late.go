package imds

import "time"

const (
	// lowRate is the most requests in a rate limit that probes alone could exceed.
	lowRate = 10
	// lateProbesAfter is long enough for the first probes to stop counting against a
	// limit that is stated per second.
	lateProbesAfter = 1050 * time.Millisecond
)

// A lateGate decides when to probe a cloud that has [Provider.Secondary]. Most
// clouds share one address, so each probe counts against the limit of whichever
// service is there. Azure's is five requests a second.
type lateGate struct {
	timer  <-chan time.Time // starts with the first answer that is not a probed cloud's
	waited bool             // the timer has fired
}

// observe is called after each of a candidate's reports.
func (g *lateGate) observe(c *candidate) {
	if g.timer == nil && c.gotHTTPFailure() && !c.mayRecover() {
		g.timer = time.After(lateProbesAfter)
	}
}

// admits reports whether to start a late probe, given the candidates before it. The
// service must have shown that it is none of those with a low limit. If it answers
// other probes and is only silent on theirs, they get a second.
func (g *lateGate) admits(earlier []*candidate) bool {
	for _, c := range earlier {
		limit := c.client.provider.Rate.Requests
		switch {
		case c.found:
			return false
		case limit <= 0 || limit > lowRate:
		case c.gotHTTPFailure() && c.ruledOut:
		case c.gotHTTPFailure() && c.mayRecover(), !g.waited:
			return false
		}
	}
	return true
}
