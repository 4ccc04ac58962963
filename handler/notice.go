package handler

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

// guessedNotice is about how long a machine takes to shut down once it has begun.
const guessedNotice = 30 * time.Second

// A Notice is an event that is due, and the time left to act on it.
type Notice struct {
	imds.Event
	// Deadline is the event's time on this machine's clock, even if that clock is
	// wrong. If the time is unknown or has passed, it is 30 s from the call of Drain.
	Deadline time.Time
	// Guessed is set if Deadline is not a time that the cloud gave: it is those 30 s,
	// or the event's own time is an estimate.
	Guessed bool
	// Attempt counts the calls of Drain for this event, from 1.
	Attempt int
}

func newNotice(e imds.Event, attempt int) Notice {
	n := Notice{Event: cloneEvent(e), Deadline: startTime(e), Guessed: e.Estimated, Attempt: attempt}
	if now := time.Now(); !n.Deadline.After(now) {
		n.Deadline, n.Guessed = now.Add(guessedNotice), true
	}
	return n
}

// Environ returns the variables that describe the notice to another program, as
// "name=value": CLOUDMETA_EVENT_ID, _KIND, _CODE, _DESCRIPTION, _INITIATOR, _ISSUED_AT,
// _NOT_BEFORE, _NOT_AFTER, _STARTED, _DEADLINE and _DEADLINE_GUESSED. Times are RFC 3339
// in UTC. What is unknown is empty.
func (n Notice) Environ() []string {
	timestamp := func(t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return t.UTC().Format(time.RFC3339)
	}
	return []string{
		variable("ID", n.ID),
		variable("KIND", string(n.Kind)),
		variable("CODE", n.Code),
		variable("DESCRIPTION", n.Description),
		variable("INITIATOR", string(n.Initiator)),
		variable("ISSUED_AT", timestamp(n.IssuedAt)),
		variable("NOT_BEFORE", timestamp(n.NotBefore)),
		variable("NOT_AFTER", timestamp(n.NotAfter)),
		variable("STARTED", strconv.FormatBool(n.Started)),
		variable("DEADLINE", timestamp(n.Deadline)),
		variable("DEADLINE_GUESSED", strconv.FormatBool(n.Guessed)),
	}
}

// variable tames the service's text, because a NUL or an overlong value would keep a
// program from starting.
func variable(name, value string) string {
	const limit, mark = 4096, "..."
	if value = strings.ReplaceAll(value, "\x00", "\uFFFD"); len(value) > limit {
		value = strings.ToValidUTF8(value[:limit-len(mark)], "") + mark
	}
	return "CLOUDMETA_EVENT_" + name + "=" + value
}

// startTime returns when the event starts by this machine's clock, or zero if it
// has started or has no known time.
func startTime(e imds.Event) time.Time {
	if e.Started || e.NotBefore.IsZero() {
		return time.Time{}
	}
	return e.NotBefore.Add(-e.ClockOffset)
}

// compareUrgency orders preemptions first, and otherwise the earliest event.
func compareUrgency(a, b imds.Event) int {
	switch {
	case a.Kind == imds.KindPreempt && b.Kind != imds.KindPreempt:
		return -1
	case a.Kind != imds.KindPreempt && b.Kind == imds.KindPreempt:
		return 1
	}
	return startTime(a).Compare(startTime(b))
}

func cloneEvent(e imds.Event) imds.Event {
	e.Resources, e.Raw = slices.Clone(e.Resources), bytes.Clone(e.Raw)
	return e
}
