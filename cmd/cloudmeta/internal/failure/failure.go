// Package failure turns errors into what the command reports: a kind, a
// message, a hint and an exit code.
package failure

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cloudmeta/cloudmeta/imds"
)

// The kinds that the command gives itself. The others are those of [imds.ErrorKind].
const (
	KindOther    = "other"
	KindUsage    = "usage"
	KindCanceled = "canceled"
)

// ExitCanceled is what a shell reports for a command ended by Ctrl-C.
const ExitCanceled = 130

// A Failure is an error as the command shows it.
type Failure struct {
	Kind    string `json:"kind"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
}

func (f *Failure) Error() string { return f.Message }

// Usage returns the failure for a mistake on the command line.
func Usage(hint, format string, args ...any) *Failure {
	return &Failure{Kind: KindUsage, Message: fmt.Sprintf(format, args...), Hint: hint}
}

// Choose returns a hint that lists the valid choices.
func Choose(choices ...string) string { return "choose from " + strings.Join(choices, ", ") }

// Of describes err, and returns nil for nil.
func Of(err error) *Failure {
	if err == nil {
		return nil
	}
	var f *Failure
	if errors.As(err, &f) {
		return f
	}
	f = &Failure{Kind: imds.ErrorKind(err), Message: err.Error()}
	var e *imds.Error
	if errors.As(err, &e) {
		// Move the hint out of the message, into its own field.
		bare := *e
		bare.Hint = ""
		f.Message, f.Hint = strings.Replace(f.Message, e.Error(), bare.Error(), 1), e.Hint
	}
	switch f.Kind {
	case "invalid":
		f.Kind = KindUsage
	case "closed", KindCanceled:
		f.Kind, f.Message, f.Hint = KindCanceled, "interrupted", ""
	}
	return f
}

// Cause returns err's text without the call, the path and the hint, for places
// that have little room.
func Cause(err error) string {
	var e *imds.Error
	if errors.As(err, &e) {
		err = &imds.Error{Err: e.Err, Status: e.Status}
	}
	text := strings.ReplaceAll(err.Error(), ": context deadline exceeded", "")
	return strings.ReplaceAll(text, "; "+imds.ErrTimeout.Error(), "")
}

// ExitCode returns the exit code for a kind of failure.
func ExitCode(kind string) int {
	switch kind {
	case KindUsage:
		return 2
	case "not_found", "no_identity":
		return 3
	case "denied":
		return 4
	case "unavailable", "timeout", "throttled", "circuit_open":
		return 5
	case "malformed":
		return 6
	case "unsupported", "disabled":
		return 7
	case "not_detected":
		return 8
	case KindCanceled:
		return ExitCanceled
	}
	return 1
}
