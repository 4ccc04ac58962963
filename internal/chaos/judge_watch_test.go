package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/gcp"
	"github.com/cloudmeta/cloudmeta/imds"
)

const (
	// missedAfter is how long an event may stand, on a healthy service, unknown.
	missedAfter = 10 * time.Second
	// feedsRecoverIn is for a preemption feed. The others may add their interval.
	feedsRecoverIn = 3 * time.Second
	// settledAfter is when no request from before can be left, not even a long poll.
	settledAfter = 20 * time.Second
	blindAfter   = 7 * time.Second
	margin       = 100 * time.Millisecond
	// A feed that has had a 429 may be polled as seldom as throttledInterval, until
	// throttledFor has passed with no other.
	throttledInterval = 5 * time.Second
	throttledFor      = 3 * time.Minute
	// hiddenWithin is how soon a watch must end on a machine that has no feeds: the
	// time to ask for a proof again, to believe it, and an interval before each.
	hiddenWithin = 30 * time.Second
	// longestPoll is the most requests in a row that it takes to learn of a change:
	// the one under way, a token, the feed, its proof, and the feed again.
	longestPoll = 5
	// clockTolerance is how far two clocks may differ without any correction.
	clockTolerance = 5 * time.Second
)

var labelValue = regexp.MustCompile(`^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`)

// A watchJudge holds one watcher to the promises about events.
type watchJudge struct {
	*record
	w      *watch
	name   string
	chosen []feed
	left   time.Duration // after this the watcher is owed nothing
	// An event may seem absent at any lie that a recent proof covers, but to remove
	// one the client must read the proof again.
	seems, stories map[eventKey][]version
}

func (r *record) judgeWatches() {
	seems, stories := map[eventKey][]version{}, map[eventKey][]version{}
	for key := range r.truth {
		seems[key], stories[key] = r.apparent(key, r.unproved), r.apparent(key, r.exposed)
	}
	for i, w := range r.watches {
		j := watchJudge{record: r, w: w, name: fmt.Sprint("watcher ", i), seems: seems, stories: stories}
		j.left = min(w.ended, w.from+w.stay, r.closed, r.now())
		for _, f := range r.cloud.feeds {
			if w.reads(f) {
				j.chosen = append(j.chosen, f)
			}
		}
		j.deltas()
		j.truthfulness()
		j.ending()
		if r.kind == pod {
			j.findsNoFeeds()
			continue
		}
		j.timeliness()
		j.blindness()
	}
}

func (j watchJudge) wants(key eventKey) bool {
	return slices.ContainsFunc(j.chosen, func(f feed) bool { return f.name == key.feed }) &&
		(j.w.foreign || !slices.ContainsFunc(j.truth[key], func(v version) bool { return v.foreign }))
}

// deltas requires each update to follow from the one before.
func (j watchJudge) deltas() {
	view := map[string]imds.Event{}
	id := func(e imds.Event) string { return e.Feed + "/" + e.ID }
	for n, u := range j.w.updates {
		for _, e := range u.Added {
			if _, known := view[id(e)]; known {
				j.fail("added twice", u.at, "%s already had %s", j.name, id(e))
			}
			if !labelValue.MatchString(e.ID) {
				j.fail("wrong delta", u.at, "%q is no label value", e.ID)
			}
			view[id(e)] = e
		}
		for _, e := range u.Changed {
			if old, known := view[id(e)]; !known || reflect.DeepEqual(old, e) {
				j.fail("wrong delta", u.at, "%s was told that %s changed, from %+v", j.name, id(e), old)
			}
			view[id(e)] = e
		}
		for _, e := range u.Removed {
			if _, known := view[id(e)]; !known {
				j.fail("wrong delta", u.at, "%s never had %s, which was removed", j.name, id(e))
			}
			delete(view, id(e))
		}
		differs := func(e imds.Event) bool { return !reflect.DeepEqual(view[id(e)], e) }
		if len(view) != len(u.Pending) || slices.ContainsFunc(u.Pending, differs) {
			j.fail("wrong delta", u.at, "%s has pending %+v, but the changes add up to %+v", j.name, u.Pending, view)
		}

		next := j.left
		if n+1 < len(j.w.updates) {
			next = j.w.updates[n+1].at
		}
		if due := u.at + j.w.body + j.w.resync; j.w.resync > 0 && len(u.Pending) > 0 && next > due {
			j.fail("no resync", due, "%s has events pending, and no update since %v", j.name, u.at)
		}
	}
}

// truthfulness requires what the watcher hears of each event to be a part of the
// service's own story of it, in the same order.
func (j watchJudge) truthfulness() {
	place, keys := map[eventKey]int{}, j.keys()
	hear := func(at time.Duration, key eventKey, f fact) {
		story, from := j.stories[key], place[key]
		matches := func(v version) bool { return v.fact == f && v.from <= at }
		switch i := slices.IndexFunc(story[min(from, len(story)):], matches); {
		case f.stands() && (!j.wants(key) || !slices.ContainsFunc(story, matches)):
			j.fail("invented", at, "%s heard %v %+v, which was never published for it", j.name, key, f)
		case f.stands() && !held(story, f, j.polledSince(key.feed)-j.slack(j.polledSince(key.feed)), at):
			j.fail("old event", at, "%s heard %v %+v, which was over before the feed was watched", j.name, key, f)
		case i >= 0:
			place[key] += i
		case f.stands():
			j.fail("added twice", at, "%s heard %v %+v again, after it had changed or gone", j.name, key, f)
		default:
			j.fail("falsely removed", at, "%s lost %v, which still stands", j.name, key)
		}
	}
	for _, u := range j.w.updates {
		// An event can give way to another under the same key, so removals go first.
		added := j.facts(u.Added)
		pending := j.facts(u.Pending)
		for key, f := range j.facts(u.Removed) {
			if _, fleeting := added[key]; fleeting {
				hear(u.at, key, f)
			}
			hear(u.at, key, fact{})
		}
		for key, f := range pending {
			hear(u.at, key, f)
		}
		j.judgeDue(u.at, u.Pending)

		if u.Err != nil {
			j.judgeError(u.at, j.name, u.Err)
			if errors.Is(u.Err, context.Canceled) || errors.Is(u.Err, context.DeadlineExceeded) {
				j.fail("wrong error", u.at, "%s got the error of a context that is not its own: %v", j.name, u.Err)
			}
		} else if u.AsOf.IsZero() {
			j.fail("empty success", u.at, "%s has no error, yet a feed has never answered", j.name)
		}
		if u.AsOf.IsZero() {
			continue
		}
		asOf := u.AsOf.Sub(j.start)
		slack := max(j.slack(asOf), j.slack(u.at))
		for _, key := range keys {
			if j.wants(key) && u.Err == nil && !held(j.seems[key], pending[key], asOf-slack, u.at) {
				j.fail("empty success", u.at, "%s has %v as %+v, which it has not been since AsOf (%v)", j.name, key, pending[key], asOf)
			}
		}
	}
}

// polledSince returns since when some watch or other had been reading the feed,
// without a break, when this one began.
func (j watchJudge) polledSince(name string) time.Duration {
	f, _ := j.cloud.feed(name)
	for since := j.w.from; ; {
		i := slices.IndexFunc(j.watches, func(w *watch) bool { return w.reads(f) && w.from < since && since <= w.ended })
		if i < 0 {
			return since
		}
		since = j.watches[i].from
	}
}

// judgeDue requires an event to be due when it is truly due, whatever this
// machine's clock says, and not before it is due by either clock.
func (r *record) judgeDue(at time.Duration, events []imds.Event) {
	for _, e := range events {
		if e.Started || e.Estimated || e.NotBefore.IsZero() {
			continue
		}
		dueBy := func(t time.Time) bool { return e.Due(time.Until(t)) }
		truly, now := e.NotBefore.Add(-r.clockOffset), r.start.Add(at)
		tolerance := clockTolerance + r.slowestReply(-never, at)
		earliest := e.NotBefore.Add(-max(r.clockOffset, 0) - tolerance)
		switch {
		case r.noDate && e.Kind == imds.KindPreempt:
			// No cloud gives ten minutes' notice of this, so the clock must be wrong.
			if e.NotBefore.Sub(now) > 10*time.Minute && !dueBy(now) {
				r.fail("not due", at, "%s is said to be %v away, and is not due", e.ID, e.NotBefore.Sub(now))
			}
		case !r.noDate && !dueBy(truly.Add(tolerance)), !dueBy(e.NotBefore):
			r.fail("not due", at, "%s truly starts at %v, and is not due by then: %+v", e.ID, truly, e)
		case dueBy(earliest):
			r.fail("due early", at, "%s is due at %v, before either clock says so: %+v", e.ID, earliest, e)
		}
	}
}

// viewAt returns the last update by a time, and when the loop is free for the next.
func (j watchJudge) viewAt(at time.Duration) (last *update, free time.Duration) {
	for i := range j.w.updates {
		if j.w.updates[i].at <= at {
			last = &j.w.updates[i]
		}
	}
	if last == nil {
		return &update{Update: imds.Update{Err: errNoUpdate}}, at
	}
	return last, max(at, last.at+j.w.body)
}

var errNoUpdate = errors.New("no update yet")

// timeliness requires each state that lasted, while its feed was healthy, to
// reach the watcher in time.
func (j watchJudge) timeliness() {
	var unwell []interval
	for _, f := range j.chosen {
		healthy := map[bool][]interval{true: j.healthy(f, false), false: j.healthy(f, true)} // by whether the event stands
		for _, h := range gaps(slices.Clone(healthy[false])) {
			if h.from < h.until || h.from > -never && h.from < never {
				unwell = append(unwell, interval{h.from, h.until + f.recoversIn() + j.delayAt(f, h.until)})
			}
		}
		for _, key := range j.keys() {
			if key.feed != f.name || !j.wants(key) {
				continue
			}
			for _, v := range j.truth[key] {
				for _, h := range healthy[v.stands()] {
					from, until := max(v.from, h.from, j.w.from), min(v.until, h.until)
					bound := f.recoversIn()
					if v.from-max(h.from, j.w.from) > settledAfter {
						bound = j.promptly(f, from)
					}
					if from >= until {
						continue
					}
					delay := j.delayAt(f, from)
					if j.requireKnown("missed", key, v, from+missedAfter+delay, until) {
						j.requireKnown("late", key, v, from+bound+delay, until)
					}
				}
			}
		}
	}

	for _, s := range j.spells {
		if longestPoll*s.slowBy > blindAfter { // so slow a poll is rightly reported as overdue
			unwell = append(unwell, interval{s.from, s.until + missedAfter + s.slowBy})
		}
	}
	for _, well := range gaps(append(unwell, interval{-never, j.w.from + missedAfter})) {
		_, at := j.viewAt(well.from)
		for _, u := range append([]update{{at: at}}, j.w.updates...) {
			if last, _ := j.viewAt(u.at); u.at >= at && u.at < min(well.until, j.left) && last.Err != nil {
				j.fail("blind by choice", u.at, "the feeds are healthy, but %s has: %v", j.name, last.Err)
			}
		}
	}
}

// delayAt is how much longer than usual it may take to read a healthy feed, from
// some time on, because the service is slow or has just been.
func (j watchJudge) delayAt(f feed, at time.Duration) time.Duration {
	delay := j.patience(f, at) + j.userCode.wait() + longestPoll*j.replyTime(at, at+missedAfter)
	if j.served(at-throttledFor, at+missedAfter, func(x *exchange) bool { return throttled(x) && (f.dependsOn(x.path) || j.checksA404(f, x)) }) {
		delay += throttledInterval * 6 / 5
	}
	sharesReserve := func(c *call) bool {
		return c.op == opEvents && c.ended >= at && j.workBegan(c) <= j.polledSince(f.name)
	}
	if j.cloud == onAzure && slices.ContainsFunc(j.calls, sharesReserve) {
		delay += time.Second // A read that began before any watch keeps its place in the rate limit.
	}
	if f.proof != "" && !j.calm(at, at+missedAfter, f.proof) {
		delay += f.interval // a poll waits that long for a proof that does not come
	}
	return delay
}

// checksA404 reports whether x reads the path that always exists, just as f got a 404.
func (j watchJudge) checksA404(f feed, x *exchange) bool {
	isProof := func(o feed) bool { return o.proof != "" && strings.Contains(x.path, o.proof) }
	return slices.ContainsFunc(j.cloud.feeds, isProof) && slices.ContainsFunc(j.exchanges, func(o *exchange) bool {
		return o.status == http.StatusNotFound && o.ended == x.sent && strings.Contains(o.path, f.path)
	})
}

func (f feed) recoversIn() time.Duration {
	if f.preemption {
		return feedsRecoverIn
	}
	return feedsRecoverIn + f.interval
}

// promptly is the time to hear of a change when nothing has gone wrong.
func (j watchJudge) promptly(f feed, at time.Duration) time.Duration {
	if f.hold > 0 && f.preemption && !j.noLongPoll && j.longPollIsOpen(f, at) {
		return 50 * time.Millisecond
	}
	return f.interval + margin
}

// longPollIsOpen is false soon after the feed has changed, or a poll of it has had
// trouble, since the next long poll may then be put off.
func (r *record) longPollIsOpen(f feed, at time.Duration) bool {
	for key, history := range r.truth {
		if key.feed == f.name && slices.ContainsFunc(history, func(v version) bool { return at-2*longPollPause < v.from && v.from < at }) {
			return false
		}
	}
	return r.calm(at-2*settledAfter, at, f.path)
}

// requireKnown reports whether the watcher had the version by the time due, or as
// soon after as its loop was free. It asks nothing unless due is before until.
func (j watchJudge) requireKnown(invariant string, key eventKey, v version, due, until time.Duration) bool {
	before, free := j.viewAt(due)
	if due >= until || free >= j.left {
		return true
	}
	after, _ := j.viewAt(free)
	got := j.facts(after.Pending)[key]
	if free >= until {
		// It may have moved on meanwhile, but the watcher must hear that it stood.
		heard := j.facts(slices.Concat(before.Pending, after.Added, after.Pending))
		if !v.stands() || heard[key].stands() {
			return true
		}
	} else if got == v.fact {
		return true
	}
	j.fail(invariant, free, "%v has been %+v since %v, but %s has %+v", key, v.fact, v.from, j.name, got)
	return false
}

// blindness requires the watcher to be told when a feed has had no usable answer.
func (j watchJudge) blindness() {
	for _, f := range j.chosen {
		answers := []time.Duration{j.w.from, never}
		for _, x := range j.exchanges {
			// The poll of a feed with a vmKey may end with a read of that key.
			ofFeed := strings.Contains(x.path, f.path) || f.vmKey != "" && strings.Contains(x.path, f.vmKey)
			if x.ended > j.w.from && ofFeed && usable(x) && !j.unproved(f, x) {
				answers = append(answers, x.ended)
			}
		}
		slices.Sort(answers)
		for i, answered := range answers[:len(answers)-1] {
			due, until := answered+f.interval+blindAfter+margin, min(answers[i+1], j.left)
			if due >= until {
				continue
			}
			_, at := j.viewAt(due + j.heldBack(answered))
			if last, _ := j.viewAt(at); at < until && (last.Err == nil || errors.Is(last.Err, errNoUpdate)) {
				j.fail("blind unawares", at, "%s has not been told that %s is unheard since %v", j.name, f.name, answered)
			}
		}
	}
}

// ending requires the watch to end when it should, and only then.
func (j watchJudge) ending() {
	w := j.w
	cancelled := w.from + w.stay
	due := cancelled
	if _, free := j.viewAt(j.closed); j.closed < cancelled {
		due = min(due, max(free, w.from))
	}
	broke := w.turns > 0 && len(w.updates) == w.turns
	if broke {
		due = w.updates[w.turns-1].at
	}
	if w.ended > due && due < j.now() {
		j.fail("past deadline", due, "%s should have ended, and went on until %v", j.name, w.ended)
	}
	switch {
	case broke, w.ended == never:
		return
	case errors.Is(w.final, context.Canceled) && w.ended >= cancelled:
	case errors.Is(w.final, imds.ErrClosed) && w.ended >= j.closed:
	case errors.Is(w.final, gcp.ErrHidden) && errors.Is(w.final, errors.ErrUnsupported) && j.lookedLikeAPod():
	default:
		j.fail("blind by choice", w.ended, "%s ended with %v", j.name, w.final)
		return
	}
	j.judgeError(w.ended, j.name, w.final)
}

// lookedLikeAPod reports whether the watcher had good reason to think that this
// machine has none of its feeds: no feed ever gave a value, and the keys that every
// VM has were missing for several seconds.
func (j watchJudge) lookedLikeAPod() bool {
	const several = 3 * time.Second
	for _, f := range j.chosen {
		value := func(x *exchange) bool {
			return strings.Contains(x.path, f.path) && x.status == http.StatusOK && x.forged == 0 && usable(x)
		}
		missing := func(x *exchange) bool {
			return strings.Contains(x.path, cmp.Or(f.vmKey, f.path)) && x.status == http.StatusNotFound
		}
		if j.served(-never, j.w.ended-margin, value) || !j.served(-never, j.w.ended-several, missing) || !j.served(j.w.ended-j.w.body-hiddenWithin, j.w.ended, missing) {
			return false
		}
	}
	return true
}

// findsNoFeeds requires a watch in a pod to end, once the service has been healthy
// for a while.
func (j watchJudge) findsNoFeeds() {
	due := j.w.from
	for _, s := range j.spells {
		due = max(due, s.over())
	}
	if _, free := j.viewAt(due + hiddenWithin); free < j.left {
		j.fail("never ends", free, "%s goes on, though this machine has no feeds", j.name)
	}
}

// judgeEvents requires a nil error to come with the whole truth, and any error
// to come with nothing but the truth.
func (r *record) judgeEvents(c *call) {
	r.judgeDue(c.ended, c.events)
	got := r.facts(c.events)
	if len(got) != len(c.events) {
		r.fail("added twice", c.ended, "%v", c)
	}
	for _, key := range slices.AppendSeq(r.keys(), maps.Keys(got)) {
		switch f := got[key]; {
		case held(r.apparent(key, r.unproved), f, c.from-r.slack(c.from), c.ended):
		case f.stands():
			r.fail("invented", c.ended, "%v was not %+v during %v", key, f, c)
		case c.err == nil:
			r.fail("empty success", c.ended, "%v stood throughout %v", key, c)
		}
	}
}
