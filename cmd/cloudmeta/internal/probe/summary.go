package probe

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
)

const (
	outcomeOK   = "ok"
	outcomeSlow = "slow"
	// slowAnswer is when the least patient vendor SDK gives up on a request.
	slowAnswer = 500 * time.Millisecond
)

// outcome is ok, slow, or the kind of the failure.
func (s Sample) outcome() string {
	switch {
	case s.Err != nil:
		return imds.ErrorKind(s.Err)
	case s.Latency >= slowAnswer:
		return outcomeSlow
	}
	return outcomeOK
}

// A Summary sums up samples. The zero value is ready for use.
type Summary struct {
	Requests int `json:"requests"`
	Failed   int `json:"failed"`
	Absent   int `json:"absent"`
	// Latency is that of the requests that did not fail, if there were any.
	Latency  *Latency       `json:"latency_ms,omitempty"`
	Failures map[string]int `json:"failures"`
	Timeline []Span         `json:"timeline"`

	latencies []time.Duration
	latest    map[string]error // the latest failure of each kind
}

// Latency has percentiles by nearest rank, in milliseconds.
type Latency struct {
	Min float64 `json:"min"`
	P50 float64 `json:"p50"`
	P90 float64 `json:"p90"`
	P99 float64 `json:"p99"`
	Max float64 `json:"max"`
}

// A Span is a run of requests with one outcome.
type Span struct {
	Start    time.Time `json:"start"`
	Outcome  string    `json:"outcome"`
	Requests int       `json:"requests"`
}

// Add counts a sample.
func (s *Summary) Add(sample Sample) {
	s.Requests++
	if s.Failures == nil {
		s.Failures, s.latest = make(map[string]int), make(map[string]error)
	}
	outcome := sample.outcome()
	if sample.Absent {
		s.Absent++
	}
	if sample.Err != nil {
		s.Failed++
		s.Failures[outcome]++
		s.latest[outcome] = sample.Err
	} else {
		s.latencies = append(s.latencies, sample.Latency)
	}
	if n := len(s.Timeline); n == 0 || s.Timeline[n-1].Outcome != outcome {
		s.Timeline = append(s.Timeline, Span{Start: sample.At.UTC().Truncate(time.Millisecond), Outcome: outcome})
	}
	s.Timeline[len(s.Timeline)-1].Requests++
}

// Finish fills in Latency, and returns the commonest failure, if there was any.
func (s *Summary) Finish() *failure.Failure {
	slices.Sort(s.latencies)
	if len(s.latencies) > 0 {
		at := func(p int) float64 { return term.Milliseconds(s.percentile(p)) }
		s.Latency = &Latency{Min: at(0), P50: at(50), P90: at(90), P99: at(99), Max: at(100)}
	}
	if s.Failed == 0 {
		return nil
	}
	f := failure.Of(s.latest[s.kinds()[0]])
	f.Message = fmt.Sprintf("%d of %s failed", s.Failed, term.Count(s.Requests, "request"))
	return f
}

func (s *Summary) percentile(p int) time.Duration {
	return s.latencies[max((p*len(s.latencies)+99)/100, 1)-1]
}

// kinds lists the kinds of failure, commonest first.
func (s *Summary) kinds() []string {
	return slices.SortedFunc(maps.Keys(s.Failures), func(a, b string) int { return cmp.Or(s.Failures[b]-s.Failures[a], strings.Compare(a, b)) })
}

// Write prints a finished summary.
func (s *Summary) Write(w io.Writer) {
	fmt.Fprintf(w, "requests  %d sent, %d failed (%.1f%%)", s.Requests, s.Failed, 100*float64(s.Failed)/float64(s.Requests))
	if s.Absent > 0 {
		fmt.Fprintf(w, ", %d answered with 404", s.Absent)
	}
	fmt.Fprintln(w)
	if s.Latency != nil {
		at := func(p int) string { return term.Duration(s.percentile(p)) }
		fmt.Fprintf(w, "latency   min %s  p50 %s  p90 %s  p99 %s  max %s\n", at(0), at(50), at(90), at(99), at(100))
	}
	label := "failures"
	for _, kind := range s.kinds() {
		head := fmt.Sprintf("%-9s %s %-11s %3d  ", label, mark(kind), kind, s.Failures[kind])
		fmt.Fprintf(w, "%s%s\n", head, term.Wrap(term.Escape(failure.Cause(s.latest[kind])), len(head)))
		label = ""
	}
}

// Legend explains the marks of a [Timeline].
const Legend = ". ok   s slow   T timeout   U unavailable   R throttled   M malformed   X other"

func mark(outcome string) string {
	return cmp.Or(map[string]string{
		outcomeOK: ".", outcomeSlow: "s", "timeout": "T", "unavailable": "U", "throttled": "R", "malformed": "M",
	}[outcome], "X")
}

// A Timeline prints a mark for each sample as it comes, in rows that start with
// the time.
type Timeline struct {
	W     io.Writer
	Style term.Style
	count int
}

// Add prints a sample's mark.
func (t *Timeline) Add(s Sample) {
	const perRow = 60
	if t.count%perRow == 0 {
		fmt.Fprintf(t.W, "\n%s ", s.At.UTC().Format("15:04:05Z"))
	}
	t.count++
	color := term.Red
	switch s.outcome() {
	case outcomeOK:
		color = term.Green
	case outcomeSlow:
		color = term.Yellow
	}
	fmt.Fprint(t.W, t.Style.Paint(color, mark(s.outcome())))
}
