package handler

import (
	"bytes"
	"slices"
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
