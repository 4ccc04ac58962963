package chaos

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

const (
	defaultBudget  = 10 * time.Second
	callsRecoverIn = 5 * time.Second
	staleAfter     = time.Second // how long a caller waits for a refresh
	// instant allows for a timer of a few nanoseconds, which stands for no wait at all.
	instant = 100 * time.Nanosecond
	// longestRead is the most requests that any read needs here, if made in a row.
	longestRead = 20
	// refreshLasts is the least time that a refresh in the background gets.
	refreshLasts = time.Minute
	// breakerForgetsIn is when an outage can no longer be keeping a breaker open.
	breakerForgetsIn = time.Minute
	// pacedFor is how long OpenStack's limit is kept after a 429.
	pacedFor = 5*time.Minute + defaultBudget
)

func (w *world) judgeCalls(r *record) {
	for _, c := range r.calls {
		due := c.from + min(cmp.Or(c.deadline, defaultBudget), cmp.Or(c.cancel, never))
		if due = min(due, max(r.closed, c.from)+instant); c.ended > due {
			r.fail("past deadline", due, "%s of %v went on until %v", c.op, c.from, c.ended)
		}
		if c.ended == never {
			continue
		}
		if c.err != nil {
			r.judgeFailure(c)
		} else if c.from > r.closed {
			r.fail("wrong error", c.ended, "a closed client answered %v", c)
		}
		if c.Stale != (c.RefreshErr != nil) {
			r.fail("unmarked", c.ended, "Stale is %t with RefreshErr %v: %v", c.Stale, c.RefreshErr, c)
		} else if c.Stale {
			r.judgeError(c.ended, "RefreshErr", c.RefreshErr)
		}
		switch c.op {
		case opInstance, opNetwork, opTags:
			w.judgeValue(r, c)
			r.judgeCache(c)
		case opUserData, opSSHKeys:
			w.judgeValue(r, c)
		case opGet, opAttest:
			r.judgeVerbatim(c)
		case opCredentials:
			w.judgeCredentials(r, c)
		case opEvents:
			r.judgeEvents(c)
		case opApprove:
			r.judgeApproval(c)
		}
	}
}

// judgeError requires an error to be typed, and to quote no body or secret.
func (r *record) judgeError(at time.Duration, whose string, err error) {
	var e *imds.Error
	if !errors.As(err, &e) || e.Cloud != r.cloud.name || e.Op == "" || imds.ErrorKind(err) == "other" {
		r.fail("wrong error", at, "%s has an error with no type, cloud, call or kind: %#v", whose, err)
	}
	if errors.Is(err, imds.ErrCircuitOpen) && (e == nil || e.Op == "watch" || e.Op == string(opEvents) || e.Op == string(opApprove)) {
		r.fail("blind by choice", at, "a breaker held back %s: %v", whose, err)
	}
	text := err.Error()
	if strings.Contains(text, "panic") {
		r.fail("panic", at, "%s: %v", whose, err)
	}
	for _, part := range []string{"imdstest", "Sign in", "<html", "xxxx", "EventId", "\n", "%!", "<nil>"} {
		if strings.Contains(text, part) {
			r.fail("wrong error", at, "%s has %q in its error: %v", whose, part, err)
		}
	}
}

func forgedAbsence(x *exchange) bool { return x.forged == notFound && x.path != awsTokenPath }

// workBegan is the earliest that the work behind a call's result can have begun.
// Identical calls share their work for as long as any waits, and a refresh goes on
// in the background.
func (r *record) workBegan(c *call) time.Duration {
	began := c.from
	for _, o := range slices.Backward(r.calls) {
		end := o.ended
		if c.op.cached() || c.op == opCredentials {
			end = max(end, o.from+max(o.deadline, refreshLasts))
		}
		if o.op == c.op && o.from < began && end >= began {
			began = o.from
		}
	}
	return began
}

// judgeFailure requires the cause that is named to have happened, and lately.
func (r *record) judgeFailure(c *call) {
	r.judgeError(c.ended, string(c.op), c.err)
	took, began := c.ended-c.from, r.workBegan(c)
	absent := func() bool {
		lied, _ := r.lied(c.op, began, c.ended)
		return lied || r.served(began, c.ended, forgedAbsence)
	}
	refused := func(x *exchange) bool {
		return x.status/100 == 4 && !throttled(x) && (x.status != http.StatusNotFound || x.forged != 0)
	}
	for cause, happened := range map[error]func() bool{
		context.DeadlineExceeded: func() bool { return c.deadline > 0 && took >= c.deadline },
		context.Canceled:         func() bool { return c.cancel > 0 && took >= c.cancel },
		imds.ErrClosed:           func() bool { return c.ended >= r.closed },
		imds.ErrNotFound:         func() bool { return absent() || c.op == opApprove },
		errors.ErrUnsupported:    func() bool { return absent() && (c.op != opEvents || r.allFeedsMissing(began, c.ended)) },
		imds.ErrDenied:           func() bool { return r.served(r.tokenSoughtSince(began)-defaultBudget, c.ended, refused) },
		imds.ErrInvalid:          func() bool { return c.op == opApprove },
		imds.ErrThrottled:        func() bool { return !r.onlyWaited(c) },
		imds.ErrCircuitOpen:      func() bool { return r.failedBefore(c) },
	} {
		if errors.Is(c.err, cause) && !happened() {
			r.fail("wrong error", c.ended, "nothing gave cause for %q: %v", cause, c)
		}
	}
	if r.mustSucceed(c) {
		r.fail("no recovery", c.ended, "the service is healthy, but %v", c)
	}
}

// tokenSoughtSince goes back from some time over the requests for a session token
// that failed in a row. Every call and poll shares that work, and its last cause.
func (r *record) tokenSoughtSince(at time.Duration) time.Duration {
	for _, x := range slices.Backward(r.exchanges) {
		if x.path == awsTokenPath && x.sent < at {
			if x.status == http.StatusOK && usable(x) || x.ended < at-defaultBudget {
				break
			}
			at = x.sent
		}
	}
	return at
}

// allFeedsMissing reports whether the service looked like one with no feeds.
func (r *record) allFeedsMissing(from, until time.Duration) bool {
	return !slices.ContainsFunc(r.cloud.feeds, func(f feed) bool {
		return !r.served(from, until, func(x *exchange) bool { return forgedAbsence(x) && strings.Contains(x.path, cmp.Or(f.vmKey, f.path)) })
	})
}

// onlyWaited reports whether a Get sent its request, and met nothing but silence.
func (r *record) onlyWaited(c *call) bool {
	if c.op != opGet || r.served(c.from-pacedFor, c.ended, throttled) {
		return false
	}
	began, waiting := r.workBegan(c), false
	for _, x := range r.exchanges {
		if x.path != r.cloud.leaf || x.sent > c.ended || x.ended < began {
			continue
		}
		if x.answered() && x.ended <= c.ended || errors.As(x.err, new(*net.OpError)) {
			return false
		}
		waiting = waiting || x.sent < c.ended && x.ended >= c.ended
	}
	return waiting
}

// failedBefore reports whether the same call has lately failed, or may have in the background.
func (r *record) failedBefore(c *call) bool {
	return slices.ContainsFunc(r.calls, func(o *call) bool {
		return o != c && o.op == c.op && o.from < c.from && o.ended >= c.from-breakerForgetsIn-refreshLasts && (o.err != nil || o.Stale || o.op == opCredentials)
	})
}

// paced reports whether OpenStack's limit may have held requests back.
func (r *record) paced(from, until time.Duration) bool {
	return r.cloud == onOpenStack && r.served(from-pacedFor, until, throttled)
}

func (r *record) interrupted(c *call) bool {
	return c.cancel > 0 && c.ended >= c.from+c.cancel || c.ended >= r.closed
}

// readTime is how long a healthy service may take over a read that begins then.
func (r *record) readTime(at time.Duration) time.Duration {
	if r.paced(at, at+time.Minute) {
		return time.Minute + longestRead*r.replyTime(at, at+time.Minute) // ten requests in ten seconds, for all callers together
	}
	return defaultBudget + longestRead*r.replyTime(at, at+defaultBudget)
}

// mustSucceed reports whether a call had a healthy service and time enough.
func (r *record) mustSucceed(c *call) bool {
	if r.interrupted(c) || !r.calm(c.from-callsRecoverIn, c.ended, "") || cmp.Or(c.deadline, defaultBudget) < r.readTime(c.from) {
		return false
	}
	// While one call tests an open breaker, the others are turned away.
	if errors.Is(c.err, imds.ErrCircuitOpen) && (!r.calm(c.from-breakerForgetsIn, c.from, "") || r.paced(c.from, c.from)) &&
		slices.ContainsFunc(r.calls, func(o *call) bool { return o != c && o.from <= c.from && o.ended >= c.from-margin }) {
		return false
	}
	eventsReady := r.firstEventsDelay == 0 || r.served(-never, c.from, func(x *exchange) bool { return strings.Contains(x.body, "DocumentIncarnation") })
	switch c.op {
	case opUserData: // Azure's older API version has none
		lied, _ := r.lied(c.op, c.from, c.ended)
		return r.cloud != onAzure || !lied
	case opCredentials: // with no Date, nothing tells a wrong clock from an expired token
		return !r.noDate || r.clockOffset >= 0
	case opEvents:
		return eventsReady
	case opApprove:
		history := r.history(eventKey{r.cloud.feeds[0].name, c.arg})
		return eventsReady && r.mayApprove(c.arg) && !held(history, fact{}, c.from-time.Second, c.ended)
	}
	return true
}

func throttled(x *exchange) bool { return x.status == http.StatusTooManyRequests }

// refreshedAt returns the latest earlier call after which the client had a healthy
// service, and time enough, to refresh what c asks for.
func (r *record) refreshedAt(c *call) (at time.Duration, ok bool) {
	for _, o := range slices.Backward(r.calls) {
		if o.op != c.op || o.arg != c.arg || o.from+defaultBudget > c.from {
			continue
		}
		if took := r.readTime(o.from); o.from+took <= c.from && r.calm(o.from-restAfterFailure(c.op), o.from+took, "") {
			return o.from, true
		}
	}
	return 0, false
}

// restAfterFailure is how long past trouble a call may still start no refresh.
func restAfterFailure(op op) time.Duration {
	if op == opCredentials {
		return time.Minute + defaultBudget
	}
	return callsRecoverIn
}

// oldestAllowed is the earliest that the value of a call may have been read.
func (r *record) oldestAllowed(c *call) time.Duration {
	if !c.op.cached() {
		return r.workBegan(c)
	}
	// A value that is within its lifetime at some time was read no earlier than this.
	readBy := func(at time.Duration) time.Duration {
		stored := at - r.lifetime(c.op)
		began := stored - callsRecoverIn - r.readTime(stored)
		if r.calm(began, at, "") {
			return began
		}
		return min(began, r.workBegan(&call{callPlan: c.callPlan, from: stored})) // trouble can draw a read out
	}
	if !c.Stale {
		return readBy(c.from)
	}
	// Even a stale value has an age limit, if the service has been healthy.
	if at, ok := r.refreshedAt(c); ok {
		return readBy(at)
	}
	return -never
}

// judgeValue requires a success to be the whole of what was true not long ago, and
// what comes with an error to be a part of what was once true.
func (w *world) judgeValue(r *record, c *call) {
	since := r.oldestAllowed(c)
	if c.err != nil && c.op.cached() {
		since = -never
	}
	lied, opaque := r.lied(c.op, since, c.ended)
	if opaque {
		return
	}
	m := w.machine
	m.Tags, m.Interfaces = map[string]string{}, interfaces(r.interfaces)
	for key, value := range w.machine.Tags {
		m.Tags[key] = value
	}
	var truth []string
	for generation := r.generationAt(c.ended); generation >= 0; generation-- {
		setGeneration(&m, generation)
		truth = want(c.op, m)
		part := !slices.ContainsFunc(c.value, func(s string) bool { return !slices.Contains(truth, s) })
		mayBeEmpty := c.op == opTags || c.op == opSSHKeys
		if slices.Equal(c.value, truth) || part && (c.err != nil || lied && (mayBeEmpty || len(c.value) > 0)) {
			if since > -never && generation < r.generationAt(since) {
				r.fail("not fresh", c.ended, "the machine had changed by %v, and the service was healthy, but %v", since, c)
			}
			return
		}
	}
	r.fail("empty success", c.ended, "the truth is %q, but %v", truth, c)
}

func (r *record) generationAt(at time.Duration) int {
	n, _ := slices.BinarySearch(r.changes, at+1)
	return r.generation + n
}

func (r *record) lifetime(op op) time.Duration {
	if op == opInstance {
		return cmp.Or(r.cacheFor, 5*time.Minute)
	}
	return cmp.Or(r.cacheFor, time.Minute)
}

// judgeCache requires a value that was once known to be served, soon, and marked
// if it is old.
func (r *record) judgeCache(c *call) {
	if age := c.from - c.FetchedAt.Sub(r.start); c.err == nil && !c.Stale && age > r.lifetime(c.op) {
		r.fail("unmarked", c.ended, "it is %v old: %v", age, c)
	}
	knownAt := r.lastKnown(c)
	// Tags can be switched off, and then the old ones must go.
	if lied, _ := r.lied(c.op, knownAt, c.ended); r.interrupted(c) || c.op == opTags && lied {
		return
	}
	if (knownAt > -never || r.drive) && (c.err != nil || c.ended-c.from > staleAfter) && !r.driveLied(c) {
		r.fail("forgot", c.ended, "there was a value to fall back on, but %v", c)
	}
}

// lastKnown is when the work began behind the latest earlier call that got a value.
func (r *record) lastKnown(c *call) time.Duration {
	for _, o := range slices.Backward(r.calls) {
		if o.op == c.op && o.ended < c.from && o.err == nil {
			return r.workBegan(o)
		}
	}
	return -never
}

// driveLied reports whether the service may have said that there is no address,
// which is an answer, and overrules the drive.
func (r *record) driveLied(c *call) bool {
	lied, _ := r.lied(c.op, r.workBegan(c), c.ended)
	return r.drive && lied && errors.Is(c.err, imds.ErrNotFound)
}

// judgeVerbatim requires the value to be from a whole answer of the call's time.
func (r *record) judgeVerbatim(c *call) {
	value := strings.Join(c.value, "")
	if c.err != nil && value == "" {
		return
	}
	if !r.served(c.from-r.userCode.wait(), c.ended, func(x *exchange) bool {
		if !x.whole || x.status != http.StatusOK {
			return false
		}
		if c.op == opGet { // which passes on any body, as it promises
			return x.path == r.cloud.leaf && x.body == value
		}
		return value != "" && x.forged == 0 && !strings.HasPrefix(x.body, "<") && strings.Contains(x.body, value)
	}) {
		r.fail("empty success", c.ended, "the service gave no such answer: %v", c)
	}
}

// usableUntil is when a client must stop serving a credential as valid. It goes by
// the expiry as written, so that a false Date cannot make a valid one unusable, or
// by the true one if that is later.
func (i issue) usableUntil() time.Time {
	if i.expires.After(i.written) {
		return i.expires.Add(clockTolerance)
	}
	return i.written
}

// endedBy reports whether a credential had truly ended, and a client could tell.
func (r *record) endedBy(i issue, at time.Time) bool {
	if r.noDate && !i.written.Before(at) {
		return false
	}
	return i.first.Before(at) && i.expires.Add(min(r.clockOffset.Abs(), clockTolerance)).Before(at)
}

func (w *world) judgeCredentials(r *record, c *call) {
	now := r.start.Add(c.ended)
	if c.err == nil {
		given, ok := w.issued[strings.Join(c.value, "")]
		lied, _ := r.lied(c.op, c.from, c.ended)
		refreshed, hadTime := r.refreshedAt(c)
		switch end := given.usableUntil(); {
		case !ok || c.arg != "" && r.cloud != onAWS && !lied && given.scope != c.arg && !given.unnarrowed:
			r.fail("empty success", c.ended, "no such credential was issued for this scope: %v", c)
		case c.credentials.Expires.After(end):
			r.fail("expired token", c.ended, "it is said to last until %v, and ends at %v: %v", c.credentials.Expires, end, c)
		// AWS wants expired keys used during its outages.
		case !now.Before(end) && (r.cloud != onAWS || !c.Stale):
			r.fail("expired token", c.ended, "it ended %v ago: %v", now.Sub(end), c)
		case hadTime && r.endedBy(given, r.start.Add(refreshed)):
			r.fail("not fresh", c.ended, "it had ended by %v, and the service was healthy, but %v", refreshed, c)
		}
	}
	if c.ended >= r.closed || c.err == nil && c.ended == c.from {
		return
	}
	// GCP gives a lifetime, which the client must count from before any delay.
	validUntil := now
	if r.cloud == onGCP {
		validUntil = now.Add(r.slowestReply(-never, c.ended) + time.Second)
	}
	if slices.ContainsFunc(r.calls, func(o *call) bool {
		given := w.issued[strings.Join(o.value, "")]
		return o.op == c.op && o.arg == c.arg && o.ended < c.from && o.err == nil &&
			o.credentials.Expires.After(validUntil) && given.expires.After(validUntil)
	}) {
		r.fail("forgot", c.ended, "the client held a valid credential, but %v", c)
	}
}

func (r *record) judgeApproval(c *call) {
	history := r.history(eventKey{r.cloud.feeds[0].name, c.arg})
	started := slices.ContainsFunc(history, func(v version) bool { return v.started && v.from <= c.ended })
	// Azure's answer to an approval is a bare 200, which any 200 can pass for.
	forged := !r.calm(r.workBegan(c), c.ended, r.cloud.feeds[0].path) &&
		r.served(c.from, c.ended, func(x *exchange) bool { return x.method == http.MethodPost && x.status == http.StatusOK })
	if c.err == nil && !started && !forged {
		r.fail("empty success", c.ended, "the event did not start: %v", c)
	}
}
