package main

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/cloudmeta/cloudmeta/imds"
)

func TestSummary(t *testing.T) {
	lines := []line{
		{row: "a", cloud: imds.AWS, ours: result{Cost: 2}, peer: "P", theirs: result{Cost: 100, Faults: 1, Stopped: true}},
		{row: "a", cloud: imds.GCP, ours: result{Cost: 0.25}, peer: "P", theirs: result{Cost: 5}},
		{row: "a", ours: result{Cost: 0.001}}, // a reference, such as one clock read
		{row: "b", cloud: imds.AWS, ours: result{Cost: 1, Faults: 1}, peer: plain, theirs: result{Cost: 1}},
		{row: "c", cloud: imds.AWS, ours: result{Err: "crashed"}},
	}
	got := summary([]keyFigure{
		{title: "A range", rows: []string{"a"}, format: seconds},
		{title: "One cloud", rows: []string{"a"}, cloud: imds.GCP, format: seconds},
		{title: "A failure", rows: []string{"b"}, format: seconds},
		{title: "An expected failure", rows: []string{"b"}, format: seconds, mustFail: true},
		{title: "A gap", rows: []string{"b", "c"}, format: seconds},
	}, lines)
	want := `| | cloudmeta | Official clients |
|---|---|---|
| A range | 250 ms to 2.00 s | 5.00 s to over 100 s |
| One cloud | 250 ms | 5.00 s |
| A failure | 1.00 s, and some calls fail | n/a |
| An expected failure | 1.00 s | n/a |
| A gap | not measured | n/a |
`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestKeyFiguresNameRealRows(t *testing.T) {
	for _, f := range keyFigures {
		for _, row := range f.rows {
			if !slices.ContainsFunc(everyRow(), func(l line) bool { return l.row == row }) {
				t.Errorf("%q: there is no row %q", f.title, row)
			}
		}
	}
}

// everyRow returns a line, with no results, for each row of each table.
func everyRow() []line {
	var lines []line
	for _, r := range scenarios() {
		lines = append(lines, line{table: r.table, row: r.name, title: r.title})
	}
	for _, r := range costRows() {
		lines = append(lines, line{table: r.table, row: r.name, title: r.title})
	}
	return lines
}
