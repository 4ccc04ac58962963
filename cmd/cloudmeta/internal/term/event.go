package term

import (
	"strings"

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

// When says when an event starts.
func When(e imds.Event) string {
	switch {
	case e.Started:
		return "started"
	case e.NotBefore.IsZero():
		return "at any time"
	case e.Due(0):
		return "due now"
	case e.Estimated:
		return strings.Replace(Relative(e.NotBefore), "in ", "in about ", 1)
	}
	return Relative(e.NotBefore)
}
