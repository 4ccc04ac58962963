package imds

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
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

// assignIDs returns a copy of the events in which each has a kind, and an ID of its
// own. Exact repeats are dropped.
//
// Services can give different events the same ID, or none. One of them gets the plain
// ID: the one that had it before, or else the first of this machine's own. Each other
// gets an ID made from its content, which it keeps for as long as it is known.
func assignIDs(feed string, read []Event, known map[string]Event) []Event {
	events := slices.Clone(read)
	var hadIt, own, foreign []*Event
	for i := range events {
		e := &events[i]
		e.Kind = cmp.Or(e.Kind, KindOther)
		e.ID = cmp.Or(e.ID, feed+"-"+cmp.Or(e.Code, string(e.Kind)))
		switch {
		case e.Foreign:
			foreign = append(foreign, e)
		case contentOf(known[labelValue(e.ID)]) == contentOf(*e):
			hadIt = append(hadIt, e)
		default:
			own = append(own, e)
		}
	}
	takenIDs, takenContents := make(map[string]bool), make(map[string]bool)
	for _, e := range slices.Concat(hadIt, own, foreign) {
		plain, distinct := labelValue(e.ID), withHash(e.ID, e.ID+contentOf(*e))
		_, keepsDistinct := known[distinct]
		switch {
		case takenContents[distinct]:
			e.ID = ""
		case takenIDs[plain] || keepsDistinct:
			e.ID = distinct
		default:
			e.ID = plain
		}
		takenIDs[e.ID], takenContents[distinct] = true, true
	}
	return slices.DeleteFunc(events, func(e Event) bool { return e.ID == "" })
}

// contentOf returns what tells apart two events with one ID.
func contentOf(e Event) string {
	if e.Estimated {
		e.NotBefore = time.Time{} // It differs from one reading to the next.
	}
	return fmt.Sprint(e.Kind, e.Code, e.NotBefore.Unix(), e.Resources, e.Foreign)
}

// labelValue returns id if it is a valid Kubernetes label value. Otherwise it
// returns one that is, with a hash that keeps different IDs apart.
func labelValue(id string) string {
	const maxLength = 63
	if id != "" && id == labelCharacters(id) && len(id) <= maxLength {
		return id
	}
	return withHash(id, id)
}

// withHash returns a label value made of the start of id and a hash of text.
func withHash(id, text string) string {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(text))
	return strings.TrimLeft(fmt.Sprintf("%.46s-%016x", labelCharacters(id), hash.Sum64()), "-")
}

func labelCharacters(id string) string {
	const punctuation = "-_."
	return strings.Trim(strings.Map(func(c rune) rune {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.ContainsRune(punctuation, c) {
			return c
		}
		return '-'
	}, id), punctuation)
}
