package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

// A result is one client's figure in one row.
type result struct {
	Text  string
	Holds bool // it meets the target, which matters only for ours

	// Fewer faults is better, and then a lower cost. Costs within a tenth of each
	// other, or within Noise, are level.
	Faults      int
	Cost, Noise float64

	Requests int // for a target that counts them beside the cost

	Err string // why there is no figure
}

// A line sets our result beside another client's, if there is one.
type line struct {
	table, title string
	cloud        imds.Cloud
	peer         string
	theirs, ours result
	target       string // empty for a line that is only for information
}

func (l line) verdict() string {
	switch {
	case l.target == "":
		return ""
	case l.ours.Err != "":
		return "unknown"
	case l.ours.Holds:
		return "yes"
	}
	return "**no**"
}

func (l line) ahead() string {
	a, b := l.ours, l.theirs
	switch {
	case b.Text == "" || a.Err != "" || b.Err != "":
		return ""
	case a.Faults == b.Faults && math.Abs(a.Cost-b.Cost) <= max(a.Noise, b.Noise, min(a.Cost, b.Cost)/10):
		return "level"
	case a.Faults < b.Faults || a.Faults == b.Faults && a.Cost < b.Cost:
		return "cloudmeta"
	}
	return "**" + l.peerKind() + "**"
}

func (l line) peerKind() string {
	if l.table == "load" {
		return plain
	}
	return "official"
}

func (r result) String() string {
	if r.Err != "" {
		return "not measured"
	}
	return r.Text
}

var headings = map[string]string{"faults": "Under faults", "notice": "Time until the handler knows", "load": "Load on a struggling service", "cost": "Cost"}

var cloudNames = map[imds.Cloud]string{imds.AWS: "AWS", imds.GCP: "GCP", imds.Azure: "Azure", imds.OpenStack: "OpenStack"}

func printReport(w io.Writer, s settings, lines []line, took time.Duration) {
	fmt.Fprintf(w, "Measured in %s on %s, %d cores, %s/%s, with %s.\n\n",
		span(took), processor(), runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version())
	for _, module := range peerModules() {
		fmt.Fprintf(w, "- `%s` %s\n", module.Path, module.Version)
	}
	notes := map[string]string{
		"faults": "A read is one uncached value; on Azure, where the official client reads nothing else, it is a token for a new scope.",
		"notice": "The node termination handlers of AWS and AKS are not measured: they are programs, and poll at an interval of their own.",
		"load":   "The plain client sends one request at a time, once a second, and never retries. Each watcher has a client of its own.",
		"cost":   fmt.Sprintf("Times are medians of %d interleaved runs, with the server in another process.", s.runs),
	}
	for _, table := range allTables {
		rows := slices.DeleteFunc(slices.Clone(lines), func(l line) bool { return l.table != table })
		if len(rows) > 0 {
			fmt.Fprintf(w, "\n## %s\n\n%s\n\n", headings[table], notes[table])
			printTable(w, rows)
		}
	}
}

func printTable(w io.Writer, lines []line) {
	kind := lines[0].peerKind()
	fmt.Fprintf(w, "| Case | Cloud | %s client | cloudmeta | Target | Holds | Ahead |\n|---|---|---|---|---|---|---|\n", strings.ToUpper(kind[:1])+kind[1:])
	var previous line
	var targets, held, behind int
	for _, l := range lines {
		title, theirs := l.title, ""
		if title == previous.title {
			title = ""
		}
		if l.peer != "" {
			theirs = l.peer + ": " + l.theirs.String()
		}
		fmt.Fprintf(w, "| %s | %s | %s | %s | %s | %s | %s |\n", title, cloudNames[l.cloud], theirs, l.ours, l.target, l.verdict(), l.ahead())
		if l.target != "" && (title != "" || l.cloud != previous.cloud) { // a second peer is no second target
			targets++
			held += count(l.verdict() == "yes")
		}
		behind += count(l.ahead() == "**"+kind+"**")
		previous = l
	}
	fmt.Fprintf(w, "\nTargets that hold: %d of %d. Lines with the %s client ahead: %d. Within a tenth is level.\n", held, targets, kind, behind)
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}

func processor() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	for text := range strings.Lines(string(info)) {
		if key, value, _ := strings.Cut(text, ":"); strings.TrimSpace(key) == "model name" {
			return strings.TrimSpace(value)
		}
	}
	return "an unknown processor"
}

func peerModules() []*debug.Module {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return nil
	}
	return slices.DeleteFunc(info.Deps, func(m *debug.Module) bool {
		return !slices.ContainsFunc([]string{"/ec2/imds", "/credentials", "/metadata", "/oauth2", "/auth", "/azcore", "/azidentity"},
			func(suffix string) bool { return strings.HasSuffix(m.Path, suffix) })
	})
}

// span writes a duration with about three digits.
func span(d time.Duration) string {
	value, unit := float64(d), "ns"
	for _, next := range []string{"µs", "ms", "s"} {
		if value >= 1000 {
			value, unit = value/1000, next
		}
	}
	return fmt.Sprintf("%.*f %s", count(value < 10)+count(value < 100), value, unit)
}

// percentile goes by the nearest rank, so of under 100 values the 99th is the
// largest.
func percentile[T time.Duration | float64](values []T, p int) T {
	return slices.Sorted(slices.Values(values))[(len(values)*p+99)/100-1]
}
