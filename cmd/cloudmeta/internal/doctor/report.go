package doctor

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
)

// A Status is how a check came out.
type Status string

// The statuses. A warning leaves the service healthy.
const (
	OK      Status = "ok"
	Warn    Status = "warn"
	Fail    Status = "fail"
	Skipped Status = "skip"
)

// A Check is the result of testing one layer.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	// DurationMS is the check's slowest request if it passed, which leaves out the
	// client's own pacing. Otherwise it is how long the check went on.
	DurationMS float64 `json:"duration_ms"`

	finding *Finding
}

// A Finding explains a failure or a warning.
type Finding struct {
	Verdict  string `json:"verdict"`
	Summary  string `json:"summary"`
	Evidence string `json:"evidence"`
	Cause    string `json:"cause"`
	Fix      string `json:"fix"`

	kind    string // the kind of failure, which sets the exit code; empty for a warning
	from404 bool   // the finding is inferred from a 404
}

func (f Finding) isWarning() bool { return f.kind == "" }

// A Report is the doctor's result. It holds no secret, and none of the machine's
// IDs, names or addresses unless Config.ShowID asks for the ID.
type Report struct {
	Time    time.Time `json:"time"` // when the checks began, in UTC
	Version string    `json:"version"`
	// InstanceID is empty unless it was asked for, and could be read.
	InstanceID string `json:"instance_id,omitempty"`
	showID     bool

	Cloud   imds.Cloud `json:"cloud,omitempty"`
	Healthy bool       `json:"healthy"`
	// Verdict is that of the first failure, or else of the first warning, or else "healthy".
	Verdict string `json:"verdict"`
	// ClockOffsetSeconds is how far the service's clock is ahead of the machine's.
	ClockOffsetSeconds int64 `json:"clock_offset_seconds,omitempty"`
	// Findings has the most urgent first: an interruption that is near, the failures
	// from the lowest layer up, and then the warnings.
	Findings   []Finding `json:"findings"`
	Checks     []Check   `json:"checks"`
	NotChecked []string  `json:"not_checked"`
}

// Failure returns the failure behind the verdict, or nil if all is healthy.
func (r Report) Failure() *failure.Failure {
	for _, f := range r.Findings {
		if !f.isWarning() {
			return &failure.Failure{Kind: f.kind, Message: f.Summary, Hint: f.Fix}
		}
	}
	return nil
}

// Write prints the check as a row.
func (c Check) Write(w io.Writer, style term.Style) {
	color := map[Status]term.Color{OK: term.Green, Warn: term.Yellow, Fail: term.Red, Skipped: term.Dim}[c.Status]
	took := ""
	if c.Status != Skipped {
		took = term.Duration(time.Duration(c.DurationMS * float64(time.Millisecond)))
	}
	status, middle := fmt.Sprintf("%-4s", c.Status), fmt.Sprintf("  %-20s %5s  ", c.Name, took)
	if c.Status == Fail {
		status = strings.ToUpper(status)
	}
	fmt.Fprintf(w, "%s%s%s\n", style.Paint(color, status), middle, term.Wrap(term.Escape(c.Detail), len(status)+len(middle)))
}

// WriteVerdict prints what follows the checks.
func (r Report) WriteVerdict(w io.Writer, style term.Style) {
	const indent = len("Not checked:  ")
	entry := func(color term.Color, label, text string) {
		fmt.Fprintf(w, "%s%s\n", style.Paint(color, fmt.Sprintf("%-*s", indent, label+":")), term.Wrap(text, indent))
	}
	if r.Healthy {
		fmt.Fprintln(w)
		entry(term.Green, "Verdict", "Metadata is healthy.")
	}
	for _, f := range r.Findings {
		fmt.Fprintln(w)
		summary := f.Summary + " [" + f.Verdict + "]"
		switch {
		case f.isWarning():
			entry(term.Yellow, "Warning", summary)
		case f.Verdict == r.Verdict:
			entry(term.Red, "Verdict", summary)
		default:
			entry(term.Red, "Also", summary)
		}
		entry(term.Bold, "Evidence", term.Escape(f.Evidence))
		entry(term.Bold, "Cause", f.Cause)
		entry(term.Bold, "Fix", f.Fix)
	}
	fmt.Fprintln(w)
	entry(term.Dim, "Not checked", strings.Join(r.NotChecked, "; ")+".")
	fmt.Fprintln(w)
	entry(term.Dim, "Time", r.Time.Format(time.RFC3339))
	entry(term.Dim, "Version", r.Version)
	if r.showID {
		entry(term.Dim, "Instance ID", term.Escape(cmp.Or(r.InstanceID, "could not be read")))
	}
}
