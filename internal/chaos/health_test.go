package chaos

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"
)

// This file works out from a record when the service was healthy, and what it
// said. It goes by the schedule and the wire, never by the client's own account.

type interval struct{ from, until time.Duration }

// gaps returns the times that none of the intervals covers.
func gaps(covered []interval) []interval {
	slices.SortFunc(covered, func(a, b interval) int { return cmp.Compare(a.from, b.from) })
	var free []interval
	from := -never
	for _, c := range covered {
		if c.from > from {
			free = append(free, interval{from, c.from})
		}
		from = max(from, c.until)
	}
	return append(free, interval{from, never})
}

// healthy returns when a feed could be read. Faults on other paths do not count,
// and neither do requests that a fault has left hanging. The cloud's witness
// counts for an event's absence, but never for its presence.
func (r *record) healthy(f feed, absence bool) []interval {
	var trouble []interval
	for _, s := range r.spells {
		unwitnessed := absence && r.cloud.witness != "" && overlap(r.cloud.witness, s.Path)
		// Revoking on one path takes the token from every feed, even between a
		// replacement and its replay.
		if overlap(f.path, s.Path) || s.revokes || unwitnessed || f.needs != "" && overlap(f.needs, s.Path) && !r.hadPrerequisite(f, s) {
			trouble = append(trouble, interval{s.from, s.until + s.lag})
		}
	}
	if r.firstEventsDelay > 0 {
		// The delay counts from the first request that gets as far as the service.
		held := interval{-never, never}
		for _, x := range r.exchanges {
			if strings.Contains(x.path, f.path) && r.calm(x.sent, x.sent, f.path) {
				held.until = x.sent + r.firstEventsDelay
				break
			}
		}
		trouble = append(trouble, held)
	}
	return gaps(trouble)
}

// hadPrerequisite reports whether the client had all that a poll needs, such as
// a session token or the VM's name, throughout a spell.
func (r *record) hadPrerequisite(f feed, s *spell) bool {
	proved := -never
	for _, x := range r.exchanges {
		if x.ended >= s.from || !usable(x) || x.forged != 0 {
			continue
		}
		switch r.cloud {
		case onAWS:
			if x.withToken {
				proved = max(proved, x.sent)
			}
		case onAzure:
			if strings.Contains(x.path, f.path) {
				return true
			}
		}
	}
	revoked := slices.ContainsFunc(r.revocations, func(at time.Duration) bool { return at >= proved && at <= s.until+s.lag }) ||
		slices.ContainsFunc(r.spells, func(o *spell) bool { return o.revokes && o.until+r.slack() >= proved && o.from <= s.until+s.lag })
	return proved > -never && !revoked
}

// usable reports whether an answer could tell a client the state of a feed.
func usable(x *exchange) bool {
	switch x.status {
	case http.StatusOK:
		return x.whole && x.forged&^hollow == 0 && !strings.HasPrefix(x.body, "<")
	case http.StatusNotFound:
		return x.err == nil
	}
	return x.err == nil && strings.Contains(x.body, "no notifications")
}

// calm reports whether no fault touched the path between two times. The empty
// path is any.
func (r *record) calm(from, until time.Duration, path string) bool {
	return !slices.ContainsFunc(r.spells, func(s *spell) bool {
		return s.from <= until && s.until+s.lag+s.retryAfter >= from && overlap(path, s.Path)
	})
}

// slack is how old an answer may be when the client takes it in.
func (r *record) slack() time.Duration {
	var slack time.Duration
	for _, s := range r.spells {
		slack = max(slack, s.lag)
	}
	if r.cloud == onAzure && r.served(never, func(x *exchange) bool { return x.forged == notFound }) {
		slack += time.Second // it is kept while the newer API version is tried again
	}
	return slack
}

// served reports whether the service had given such an answer by then.
func (r *record) served(by time.Duration, match func(*exchange) bool) bool {
	return slices.ContainsFunc(r.exchanges, func(x *exchange) bool { return x.served <= by && match(x) })
}

func (l lie) toldBy(x *exchange) bool {
	return x.forged&l.form != 0 && strings.Contains(x.path, l.path)
}

// lied reports whether a lie about the subject had been told by then.
func (r *record) lied(subject string, by time.Duration) (told, opaque bool) {
	for _, l := range r.cloud.lies {
		if l.subject == subject && r.served(by, l.toldBy) {
			told, opaque = true, opaque || l.opaque
		}
	}
	return told, opaque
}

// apparent is an event's history as the service told it: each lie makes the
// event absent for an instant.
func (r *record) apparent(key eventKey) []version {
	history := slices.Clone(r.history(key))
	for _, l := range r.cloud.lies {
		for _, x := range r.exchanges {
			if l.subject != key.feed || !l.toldBy(x) {
				continue
			}
			i := slices.IndexFunc(history, func(v version) bool { return v.stands() && v.from <= x.served && x.served < v.until })
			if i >= 0 {
				v := history[i]
				history = slices.Replace(history, i, i+1,
					version{v.fact, v.from, x.served}, version{fact{}, x.served, x.served}, version{v.fact, x.served, v.until})
			}
		}
	}
	return history
}

// held reports whether the fact was so at any time between two.
func held(history []version, f fact, from, until time.Duration) bool {
	return slices.ContainsFunc(history, func(v version) bool { return v.fact == f && v.from <= until && v.until >= from })
}
