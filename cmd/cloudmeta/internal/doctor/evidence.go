package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http/httptrace"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
)

// enoughFailures of one request end a check: more retries would only delay the
// verdict. They take most of a second, so that a blip passes.
const enoughFailures = 4

// evidence is what happened on the wire during a check.
type evidence struct {
	attempts  []imds.Attempt // those that have ended
	dialed    bool
	connected bool
}

// A recorder gathers the evidence of the requests made with its context.
type recorder struct {
	giveUp    context.CancelFunc // nil to go on whatever fails
	onConnect func()
	aside     string // a path whose faults are another check's to report

	mu sync.Mutex
	evidence
}

type recorderKey struct{}

func (r *recorder) attach(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(context.WithValue(ctx, recorderKey{}, r), &httptrace.ClientTrace{
		GetConn: func(string) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.dialed = true
		},
		GotConn: func(httptrace.GotConnInfo) {
			r.mu.Lock()
			r.connected = true
			r.mu.Unlock()
			if r.onConnect != nil {
				r.onConnect()
			}
		},
	})
}

// record is the client's hook for an attempt.
func record(ctx context.Context, a imds.Attempt) {
	r, ok := ctx.Value(recorderKey{}).(*recorder)
	if !ok || a.Path == r.aside && retried(a) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.attempts = append(r.attempts, a)
	same := slices.DeleteFunc(r.failures(), func(b imds.Attempt) bool { return b.Path != a.Path })
	if r.giveUp != nil && len(same) >= enoughFailures {
		r.giveUp()
	}
}

func (r *recorder) snapshot() evidence {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.evidence
	e.attempts = slices.Clone(e.attempts)
	return e
}

// retried reports whether the client would try an attempt again.
func retried(a imds.Attempt) bool {
	return errors.Is(a.Err, imds.ErrUnavailable) || errors.Is(a.Err, imds.ErrMalformed)
}

func (e evidence) failures() []imds.Attempt {
	return slices.DeleteFunc(slices.Clone(e.attempts), func(a imds.Attempt) bool { return !retried(a) })
}

func (e evidence) has(method string, statuses ...int) bool {
	return slices.ContainsFunc(e.attempts, func(a imds.Attempt) bool { return a.Method == method && slices.Contains(statuses, a.Status) })
}

func (e evidence) slowest() (d time.Duration) {
	for _, a := range e.attempts {
		d = max(d, a.Duration)
	}
	return d
}

// unanswered reports whether an attempt was still waiting when it was given up.
func unanswered(a imds.Attempt) bool { return a.Status == 0 && errors.Is(a.Err, context.Canceled) }

// describe lists the requests that were answered or broke off, each outcome once.
func describe(attempts []imds.Attempt) string {
	var lines []string
	counts := make(map[string]int)
	for _, a := range attempts {
		if unanswered(a) {
			continue
		}
		line := fmt.Sprintf("%s %s: %s", a.Method, redact(a.Path), outcome(a))
		if counts[line]++; counts[line] == 1 {
			lines = append(lines, line)
		}
	}
	for i, line := range lines {
		if n := counts[line]; n > 1 {
			lines[i] += fmt.Sprintf(", %d times", n)
		}
	}
	const most = 3
	if len(lines) > most {
		lines = append(lines[:most], "and "+term.Count(len(lines)-most, "other"))
	}
	return strings.Join(lines, "; ")
}

func outcome(a imds.Attempt) string {
	switch {
	case a.Status == 0:
		return cause(a.Err)
	case a.Status/100 == 2 && a.Err != nil:
		return fmt.Sprintf("HTTP %d, %s", a.Status, cause(a.Err))
	}
	return fmt.Sprint("HTTP ", a.Status)
}

// cause says what an error is in a few words, with no address of the machine.
func cause(err error) string {
	if op := (*net.OpError)(nil); errors.As(err, &op) && op.Err != nil {
		text := op.Err.Error()
		return strings.TrimSpace(text[strings.LastIndex(text, ":")+1:])
	}
	return redact(failure.Cause(err))
}

var (
	namedInPath = regexp.MustCompile(`(/security-credentials/|/macs/|/service-accounts/)[^/\s]+`)
	// identifying matches what a service's message may say about its owner, and
	// anything long enough to be a credential that a proxy echoed.
	identifying = regexp.MustCompile(`arn:\S+|\S+@\S+|\b\d{12}\b|[\w+=-]{32,}[\w+=/.-]*`)
)

func redact(text string) string {
	return identifying.ReplaceAllString(namedInPath.ReplaceAllString(text, "${1}*"), "*")
}
