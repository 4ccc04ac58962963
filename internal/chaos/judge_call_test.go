package chaos

import (
	"cmp"
	"context"
	"errors"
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
)

func (w *world) judgeCalls(r *record) {
	for _, c := range r.calls {
		due := c.from + min(cmp.Or(c.deadline, defaultBudget), cmp.Or(c.cancel, never))
		if due = min(due, max(r.closed, c.from)); c.ended > due {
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

// judgeFailure requires the cause that is named to have happened.
func (r *record) judgeFailure(c *call) {
	r.judgeError(c.ended, string(c.op), c.err)
	took := c.ended - c.from
	lied, _ := r.lied(string(c.op), c.ended)
	absent := lied || r.served(c.ended, forgedAbsence)
	refused := r.served(c.ended, func(x *exchange) bool {
		return x.status/100 == 4 && x.status != http.StatusTooManyRequests && (x.status != http.StatusNotFound || x.forged != 0)
	})
	for cause, happened := range map[error]bool{
		context.DeadlineExceeded: c.deadline > 0 && took >= c.deadline,
		context.Canceled:         c.cancel > 0 && took >= c.cancel,
		imds.ErrClosed:           c.ended >= r.closed,
		imds.ErrNotFound:         absent || c.op == opApprove,
		errors.ErrUnsupported:    absent,
		imds.ErrDenied:           refused,
		imds.ErrInvalid:          c.op == opApprove,
	} {
		if !happened && errors.Is(c.err, cause) {
			r.fail("wrong error", c.ended, "nothing gave cause for %q: %v", cause, c)
		}
	}
	if r.mustSucceed(c) {
		r.fail("no recovery", c.ended, "the service is healthy, but %v", c)
	}
}

func (r *record) interrupted(c *call) bool {
	return c.cancel > 0 && c.ended >= c.from+c.cancel || c.ended >= r.closed
}

// mustSucceed reports whether a call had a healthy service and time enough.
func (r *record) mustSucceed(c *call) bool {
	enough := defaultBudget
	if r.cloud == onOpenStack && r.served(c.ended, throttled) {
		enough = time.Minute // ten requests in ten seconds, for all callers together
	}
	// While one call tests an open breaker, the others are turned away.
	behindTrial := errors.Is(c.err, imds.ErrCircuitOpen) && slices.ContainsFunc(r.calls, func(o *call) bool {
		return o != c && o.from <= c.from && o.ended >= c.from-margin
	})
	olderAzure := r.cloud == onAzure && c.op == opUserData && r.served(c.ended, forgedAbsence)
	return cmp.Or(c.deadline, defaultBudget) >= enough && r.calm(c.from-callsRecoverIn, c.ended, "") &&
		!r.interrupted(c) && !behindTrial && !olderAzure && c.op != opApprove && (c.op != opEvents || r.firstEventsDelay == 0)
}

func throttled(x *exchange) bool { return x.status == http.StatusTooManyRequests }

// judgeValue requires a success to be the whole of what was once true, and what
// comes with an error to be a part of that.
func (w *world) judgeValue(r *record, c *call) {
	lied, opaque := r.lied(string(c.op), c.ended)
	if opaque {
		return
	}
	// A value that is neither stale nor left from a time of trouble is recent.
	oldest := 0
	since := c.from - r.lifetime(c.op) - 3*callsRecoverIn
	if !c.Stale && c.err == nil && r.calm(since, c.ended, "") && !r.served(c.ended, throttled) {
		oldest = r.generationAt(since)
	}
	m := w.machine
	m.Tags, m.Interfaces = map[string]string{}, interfaces(r.interfaces)
	for key, value := range w.machine.Tags {
		m.Tags[key] = value
	}
	var truth []string
	for generation := r.generationAt(c.ended); generation >= oldest; generation-- {
		setGeneration(&m, generation)
		truth = want(c.op, m)
		part := !slices.ContainsFunc(c.value, func(s string) bool { return !slices.Contains(truth, s) })
		mayBeEmpty := c.op == opTags || c.op == opSSHKeys
		if slices.Equal(c.value, truth) || part && (c.err != nil || lied && (mayBeEmpty || len(c.value) > 0)) {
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
	known := slices.ContainsFunc(r.calls, func(o *call) bool { return o.op == c.op && o.ended < c.from && o.err == nil })
	// Tags can be switched off, and then the old ones must go.
	if lied, _ := r.lied(string(c.op), c.ended); r.interrupted(c) || c.op == opTags && lied {
		return
	}
	if (known || r.drive) && (c.err != nil || c.ended-c.from > staleAfter) && !r.driveLied(c) {
		r.fail("forgot", c.ended, "there was a value to fall back on, but %v", c)
	}
}

// driveLied reports whether the service may have said that there is no address,
// which is an answer, and overrules the drive.
func (r *record) driveLied(c *call) bool {
	lied, _ := r.lied(string(c.op), c.ended)
	return r.drive && lied && errors.Is(c.err, imds.ErrNotFound)
}

// judgeVerbatim requires the value to be from a whole answer of the call's time.
func (r *record) judgeVerbatim(c *call) {
	value := strings.Join(c.value, "")
	if c.err != nil && value == "" {
		return
	}
	if !r.served(c.ended, func(x *exchange) bool {
		if !x.whole || x.status != http.StatusOK || x.ended < c.from {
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

func (w *world) judgeCredentials(r *record, c *call) {
	now := r.start.Add(c.ended)
	if c.err == nil {
		given, ok := w.issued[strings.Join(c.value, "")]
		lied, _ := r.lied(string(c.op), c.ended)
		switch {
		case !ok || c.arg != "" && r.cloud != onAWS && !lied && given.scope != c.arg:
			r.fail("empty success", c.ended, "no such credential was issued for this scope: %v", c)
		case c.credentials.Expires.After(given.expires):
			r.fail("expired token", c.ended, "it is said to last until %v, and ends at %v: %v", c.credentials.Expires, given.expires, c)
		// AWS wants expired keys used during its outages.
		case !now.Before(c.credentials.Expires) && (r.cloud != onAWS || !c.Stale):
			r.fail("expired token", c.ended, "it ended %v ago: %v", now.Sub(c.credentials.Expires), c)
		}
	}
	// GCP gives a lifetime, which the client must count from before any delay.
	validUntil := now
	if r.cloud == onGCP {
		validUntil = now.Add(maxDelay + time.Second)
	}
	holds := slices.ContainsFunc(r.calls, func(o *call) bool {
		return o.op == c.op && o.arg == c.arg && o.ended < c.from && o.err == nil && o.credentials.Expires.After(validUntil)
	})
	if holds && c.ended < r.closed && (c.err != nil || c.ended > c.from) {
		r.fail("forgot", c.ended, "the client held a valid credential, but %v", c)
	}
}

func (r *record) judgeApproval(c *call) {
	history := r.history(eventKey{r.cloud.feeds[0].name, c.arg})
	started := slices.ContainsFunc(history, func(v version) bool { return v.started && v.from <= c.ended })
	// Azure's answer to an approval is a bare 200, which any 200 can pass for.
	forged := r.served(c.ended, func(x *exchange) bool { return x.method == http.MethodPost && x.status == http.StatusOK })
	if c.err == nil && !started && !forged {
		r.fail("empty success", c.ended, "the event did not start: %v", c)
	}
}
