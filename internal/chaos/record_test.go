package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

// never is later than any time in a record, with room to add to it.
const never = time.Duration(math.MaxInt64 / 2)

// A record is all that happened during one schedule. Its times count from start.
type record struct {
	setup
	schedule
	start     time.Time
	continued bool // the client has been through other schedules, as in the soak

	exchanges   []*exchange
	spells      []*spell
	revocations []time.Duration
	truth       map[eventKey][]version
	changes     []time.Duration // when each generation of the machine began
	generation  int             // the one at the start
	calls       []*call
	watches     []*watch
	closed      time.Duration

	neighboursSent []time.Duration

	violations []violation
}

// A spell is when a fault was in force.
type spell struct {
	*fault
	from, until time.Duration
	seen        int
}

// An eventKey names an event by its ID in a feed that is a list, and otherwise by
// its code.
type eventKey struct{ feed, name string }

// A fact is what the service says of an event. The zero fact is its absence.
type fact struct {
	code             string
	kind             imds.EventKind
	notBefore        int64 // Unix time by the service's clock; 0 where the service gives none
	started, foreign bool
}

func (f fact) stands() bool { return f != fact{} }

type version struct {
	fact
	from, until time.Duration
}

type violation struct {
	invariant string
	at        time.Duration
	text      string
}

func (r *record) fail(invariant string, at time.Duration, format string, args ...any) {
	r.violations = append(r.violations, violation{invariant, at, fmt.Sprintf(format, args...)})
}

func (r *record) now() time.Duration { return time.Since(r.start) }

func (r *record) setTruth(key eventKey, f fact) {
	history := r.history(key)
	if last := &history[len(history)-1]; last.fact != f {
		last.until = r.now()
		r.truth[key] = append(history, version{f, r.now(), never})
	}
}

func (r *record) history(key eventKey) []version {
	if history := r.truth[key]; history != nil {
		return history
	}
	return []version{{from: -never, until: never}}
}

func (r *record) keys() []eventKey {
	return slices.SortedFunc(maps.Keys(r.truth), func(a, b eventKey) int {
		return cmp.Or(cmp.Compare(a.feed, b.feed), cmp.Compare(a.name, b.name))
	})
}

// read returns an event as the truth would have it.
func (r *record) read(e imds.Event) (eventKey, fact) {
	key, f := eventKey{e.Feed, e.Code}, fact{code: e.Code, kind: e.Kind, started: e.Started, foreign: e.Foreign}
	if feed, _ := r.cloud.feed(e.Feed); feed.list {
		key.name = e.ID
	}
	if !e.Estimated && !e.NotBefore.IsZero() {
		f.notBefore = e.NotBefore.Unix()
	}
	return key, f
}

func (r *record) facts(events []imds.Event) map[eventKey]fact {
	facts := make(map[eventKey]fact, len(events))
	for _, e := range events {
		key, f := r.read(e)
		facts[key] = f
	}
	return facts
}

// timeline lists everything in order of time. Requests are listed only shortly
// before focus.
func (r *record) timeline(focus time.Duration) string {
	type line struct {
		at   time.Duration
		text string
	}
	var lines []line
	add := func(at time.Duration, format string, args ...any) {
		lines = append(lines, line{at, fmt.Sprintf(format, args...)})
	}
	for _, s := range r.steps {
		add(s.at, "%s", describe(s.do))
	}
	for _, s := range r.spells {
		add(s.until, "HEALED %s on %q", s.name, s.Path)
	}
	for _, x := range r.exchanges {
		if x.sent <= focus && x.ended >= focus-12*time.Second {
			add(x.sent, "        %v", x)
		}
	}
	for _, c := range r.calls {
		add(c.ended, "    %v", c)
	}
	for i, w := range r.watches {
		add(w.from, "    watcher %d begins", i)
		for _, u := range w.updates {
			add(u.at, "    watcher %d: pending %v added %v changed %v removed %v err=%v", i, ids(u.Pending), ids(u.Added), ids(u.Changed), ids(u.Removed), u.Err)
		}
		add(w.ended, "    watcher %d ends: %v", i, w.final)
	}
	for _, v := range r.violations {
		add(v.at, "!!! %s: %s", v.invariant, v.text)
	}
	slices.SortStableFunc(lines, func(a, b line) int { return cmp.Compare(a.at, b.at) })
	var b strings.Builder
	for _, l := range lines {
		if l.at < never {
			fmt.Fprintf(&b, "%9.4f %s\n", l.at.Seconds(), l.text)
		}
	}
	return b.String()
}

func ids(events []imds.Event) []string {
	var list []string
	for _, e := range events {
		list = append(list, e.ID)
	}
	return list
}
