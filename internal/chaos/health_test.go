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

// over is when the service is well again after a spell.
func (s *spell) over() time.Duration { return s.until + s.lag + s.aftermath }

// healthy returns when a feed could be read, even if slowly. Faults on other paths
// do not count, and neither do requests that a fault has left hanging. Trouble on the
// feed's proof counts for an event's absence, but never for its presence.
func (r *record) healthy(f feed, absence bool) []interval {
	var trouble []interval
	for _, s := range r.spells {
		if s.slowBy > 0 {
			continue
		}
		// Revoking on one path takes the token from every feed, even between a
		// replacement and its replay.
		if overlap(f.path, s.Path) || s.revokes || f.needs != "" && overlap(f.needs, s.Path) && !r.hadPrerequisite(f, s) {
			trouble = append(trouble, interval{s.from, s.over()})
		}
		if absence && s.spoilsProof(f) {
			trouble = append(trouble, interval{s.from, r.provedAgainBy(f, s)})
		}
	}
	// A token is replaced once, so a request that is rejected twice in a row has failed.
	ofFeed := r.matching(func(x *exchange) bool { return strings.Contains(x.path, f.path) })
	for i := 1; i < len(ofFeed); i++ {
		if ofFeed[i-1].status == http.StatusUnauthorized && ofFeed[i].status == http.StatusUnauthorized {
			trouble = append(trouble, interval{ofFeed[i-1].sent, ofFeed[i].ended})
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

func (s *spell) spoilsProof(f feed) bool {
	return f.proof != "" && overlap(f.proof, s.Path) || f.vmKey != "" && overlap(f.vmKey, s.Path)
}

// provedAgainBy is when a client must have read a proof that a spell spoiled. It is
// right to doubt until then, even if other faults are what keeps it from reading.
func (r *record) provedAgainBy(f feed, hiding *spell) time.Duration {
	by := hiding.over() + proofAskedAgainIn
	for _, s := range r.spells { // in order of their start
		if s.from <= by+f.interval && (s.spoilsProof(f) || overlap(awsTokenPath, s.Path) || s.revokes) {
			by = max(by, s.over()+proofAskedAgainIn)
		}
	}
	return by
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
			if x.withToken && x.sent > s.from-time.Hour { // an older one may have expired
				proved = max(proved, x.sent)
			}
		case onAzure:
			if strings.Contains(x.path, f.path) {
				return true
			}
		}
	}
	revoked := slices.ContainsFunc(r.revocations, func(at time.Duration) bool { return at >= proved && at <= s.until+s.lag }) ||
		slices.ContainsFunc(r.spells, func(o *spell) bool { return o.revokes && o.until+r.slack(proved) >= proved && o.from <= s.until+s.lag })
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

// calm reports whether no fault, apart from a steady slowness, touched the path
// between two times. The empty path is any.
func (r *record) calm(from, until time.Duration, path string) bool {
	return !slices.ContainsFunc(r.spells, func(s *spell) bool { return s.slowBy == 0 && s.touches(from, until) && overlap(path, s.Path) })
}

func (s *spell) touches(from, until time.Duration) bool {
	return s.from <= until && s.over()+s.retryAfter+s.slowBy >= from
}

// replyTime is the longest that a healthy reply may take between two times.
func (r *record) replyTime(from, until time.Duration) (longest time.Duration) {
	for _, s := range r.spells {
		if s.touches(from, until) {
			longest = max(longest, s.slowBy)
		}
	}
	return longest
}

// slowestReply is the longest that an answer took to arrive between two times.
func (r *record) slowestReply(from, until time.Duration) (longest time.Duration) {
	for _, x := range r.exchanges {
		if x.answered() && from <= x.ended && x.ended <= until {
			longest = max(longest, x.ended-x.sent)
		}
	}
	return longest
}

// answered is false for a long poll, whose time says nothing about the service.
func (x *exchange) answered() bool { return x.status != 0 && x.err == nil && !x.longPoll }

const longestHedge = 8 * time.Second

// patience is how long a client may leave a request of a feed's, which is under way
// at some time, without a second beside it, because the answer before it was slow.
func (r *record) patience(f feed, at time.Duration) (longest time.Duration) {
	for _, x := range r.exchanges {
		if !x.longPoll && x.sent <= at && x.ended > at && f.dependsOn(x.path) {
			longest = max(longest, 2*r.latestLatency(x.sent))
		}
	}
	return min(longest, longestHedge)
}

func (f feed) dependsOn(path string) bool {
	return slices.ContainsFunc([]string{f.path, f.needs, f.proof, f.vmKey}, func(part string) bool { return part != "" && strings.Contains(path, part) })
}

// latestLatency is that of the last answer by some time, or the slowest if several tie.
func (r *record) latestLatency(at time.Duration) (latency time.Duration) {
	latest := -never
	for _, x := range r.exchanges {
		if x.status == 0 || x.longPoll || x.ended > at || x.ended < latest {
			continue
		}
		if x.ended > latest {
			latest, latency = x.ended, 0
		}
		latency = max(latency, x.ended-x.sent)
	}
	return latency
}

// slack is how old an answer may be that the client takes in at some time.
func (r *record) slack(at time.Duration) time.Duration {
	var lag time.Duration
	for _, s := range r.spells {
		if s.touches(at, at) {
			lag = max(lag, s.lag)
		}
	}
	// A request that the service held for long can bring its lag after the spell.
	held := r.heldBack(at)
	for _, x := range r.exchanges {
		if (x.ended == at || x.ended == at-held) && x.err == nil {
			lag = max(lag, x.ended-x.served)
		}
	}
	return lag + held
}

// heldBack is how long the client may keep an answer before it acts on it.
func (r *record) heldBack(at time.Duration) time.Duration {
	held := r.userCode.wait()
	if r.cloud == onAzure && r.served(at-time.Minute, at, func(x *exchange) bool { return x.forged == notFound }) {
		held += time.Second // while the newer API version is tried again
	}
	return held
}

// served reports whether the service gave such an answer between two times.
func (r *record) served(from, until time.Duration, match func(*exchange) bool) bool {
	return slices.ContainsFunc(r.exchanges, func(x *exchange) bool { return x.served <= until && x.ended >= from && match(x) })
}

const (
	// proofLasts is how long an answer on a feed's proof lets a 404 mean "no event".
	proofLasts        = time.Minute
	proofAskedAgainIn = 5 * time.Second
)

// exposed reports whether x is a 404 on a feed that a client could have caught
// out, because a read of the feed's proof would have given a 404 too.
func (r *record) exposed(f feed, x *exchange) bool {
	if f.proof == "" || x.status != http.StatusNotFound {
		return false
	}
	var during []*spell
	for _, s := range r.spells {
		if s.touches(x.sent-settledAfter, x.ended+time.Second) {
			during = append(during, s)
		}
	}
	if len(during) != 1 {
		return false // another fault may have kept the proof from being read
	}
	s := during[0]
	return s.form == notFound && s.Path == "" && s.Skip+s.Every+s.Count == 0 && s.from < x.sent && x.ended < s.until
}

// unproved reports whether x is exposed, and the client's last proof is too old.
func (r *record) unproved(f feed, x *exchange) bool {
	if !r.exposed(f, x) || r.continued && x.sent < proofLasts {
		return false
	}
	return !r.served(x.sent-proofLasts, x.ended, func(o *exchange) bool {
		return strings.Contains(o.path, f.proof) && o.status == http.StatusOK
	})
}

func (l lie) toldBy(x *exchange) bool {
	return x.forged&l.form != 0 && strings.Contains(x.path, l.path)
}

// lied reports whether a lie about the subject was in force between two times.
func (r *record) lied(subject op, from, until time.Duration) (told, opaque bool) {
	for _, l := range r.cloud.lies {
		if l.subject == string(subject) && r.served(from-l.lasts, until, l.toldBy) {
			told, opaque = true, opaque || l.opaque
		}
	}
	return told, opaque
}

// apparent is an event's history as the service told it: each lie makes the event
// absent for an instant, unless the client should have seen through it.
func (r *record) apparent(key eventKey, seenThrough func(feed, *exchange) bool) []version {
	history := slices.Clone(r.history(key))
	f, _ := r.cloud.feed(key.feed)
	for _, l := range r.cloud.lies {
		if l.subject != key.feed {
			continue
		}
		for _, x := range r.exchanges {
			if !l.toldBy(x) || seenThrough(f, x) {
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
