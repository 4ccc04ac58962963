package term

import (
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

// Event describes an event in a few words, as in "preempt in 2m (terminate)".
func Event(e imds.Event) string {
	text := string(e.Kind) + " " + When(e)
	if e.Code != "" && !strings.EqualFold(e.Code, string(e.Kind)) {
		text += " (" + Escape(e.Code) + ")"
	}
	return text
}

// When says when an event starts. If the machine's clock and the service's
// disagree, it goes by the one that leaves less time, as [imds.Event.Due] does.
func When(e imds.Event) string {
	switch {
	case e.Started:
		return "started"
	case e.NotBefore.IsZero():
		return "at any time"
	case e.Due(0):
		return "due now"
	}
	when := Relative(e.NotBefore.Add(-max(e.ClockOffset, 0)))
	if e.Estimated {
		return strings.Replace(when, "in ", "in about ", 1)
	}
	return when
}

// Clock says how the machine's clock differs from the service's, given how far
// the service's is ahead.
func Clock(offset time.Duration) string {
	direction := "behind"
	if offset < 0 {
		direction = "ahead of"
	}
	return "this machine's clock is " + Duration(offset.Abs()) + " " + direction + " the service's"
}

// Seconds is d as JSON output gives a clock's offset, in whole seconds.
func Seconds(d time.Duration) int64 { return int64(d.Round(time.Second) / time.Second) }
