package imds

import (
	"cmp"
	"time"
)

// longestPreemptNotice is more warning of a preemption than any cloud gives.
const longestPreemptNotice = 10 * time.Minute

// completeEvents fills in what a provider leaves to the client: each event's feed,
// ID and first sighting, and what its time means on this machine's clock.
func (c *Client) completeEvents(feed string, read, known []Event, readRecently bool) []Event {
	if len(read) == 0 {
		return nil
	}
	byID := make(map[string]Event, len(known))
	for _, e := range known {
		byID[e.ID] = e
	}
	now := time.Now()
	offset, offsetKnown := c.clock.Get()
	events := assignIDs(feed, read, byID)
	for i := range events {
		e := &events[i]
		old, seen := byID[e.ID]
		e.Feed, e.FirstSeen = feed, cmp.Or(old.FirstSeen, now)
		switch {
		case e.Estimated && seen: // An estimate counts from the poll, so only the first is right.
			e.NotBefore, e.Estimated = old.NotBefore, old.Estimated
		case e.Estimated && !readRecently: // It may have been there for any length of time.
			e.NotBefore, e.Estimated = time.Time{}, false
		case e.Estimated, e.NotBefore.IsZero():
		case offsetKnown:
			e.ClockOffset = offset
		case e.Kind == KindPreempt && e.NotBefore.Sub(e.FirstSeen) > longestPreemptNotice:
			// The service has not told its time, and this machine's must be wrong.
			e.ClockOffset = e.NotBefore.Sub(e.FirstSeen)
		}
	}
	return events
}
