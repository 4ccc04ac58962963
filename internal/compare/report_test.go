package main

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/cloudmeta/cloudmeta/imds"
)

func sampleLines() []line {
	fast, slow := result{Text: "fast", Holds: true}, result{Text: "slow"}
	return []line{
		{row: "a", title: "A", cloud: imds.AWS, peer: "P", theirs: slow, ours: fast, target: "t"},
		{row: "a", title: "A", cloud: imds.GCP, peer: "P", theirs: fast, ours: slow, target: "t"},
		{row: "a", title: "A", cloud: imds.GCP, peer: "Q", theirs: slow, ours: slow, target: "t"},
		{row: "b", title: "B", label: "Elsewhere", ours: slow},
		{row: "c", title: "C", cloud: imds.GCP, peer: "P", theirs: fast, ours: result{Err: "crashed"}, target: "t"},
	}
}

func TestTable(t *testing.T) {
	want := `| Case | Cloud | cloudmeta | Official client |
|---|---|---|---|
| A | AWS | fast | P: slow |
|  | GCP | slow | P: fast |
|  | GCP | slow | Q: slow |
| B | Elsewhere | slow |  |
| C | GCP | not measured | P: fast |
`
	if diff := cmp.Diff(want, table(sampleLines())); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestMissedTargets(t *testing.T) {
	if diff := cmp.Diff([]string{"a/gcp: got slow, want t"}, missedTargets(sampleLines())); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestParseFigures(t *testing.T) {
	got := make(map[figure][]float64)
	err := parseFigures(`cpu: some processor or other
BenchmarkRead/cloud=aws/client=official-2   100   86.5 ns/op   9 allocs/op
BenchmarkRead/cloud=aws/client=official     100   90 ns/op
PASS
`, got)
	want := map[figure][]float64{{"Read", "aws", "official", "ns/op"}: {86.5, 90}, {"Read", "aws", "official", "allocs/op"}: {9}}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("error %v (-want +got):\n%s", err, diff)
	}
}

func TestPercentile(t *testing.T) {
	var values []time.Duration
	for i := range 200 {
		values = append(values, time.Duration(200-i))
	}
	for p, want := range map[int]time.Duration{50: 100, 99: 198, 100: 200} {
		if got := percentile(values, p); got != want {
			t.Errorf("percentile %d is %d, want %d", p, got, want)
		}
	}
}

func TestLoadTargetsGoByThePlainClient(t *testing.T) {
	for _, tt := range []struct {
		name        string
		holds       func(ours, plain result) bool
		ours, plain result
		want        bool
	}{
		{name: "within 1 s and 10", holds: crowdHolds, ours: result{Cost: 1.4, Requests: 10}, plain: result{Cost: 0.5}, want: true},
		{name: "within 1.5 times", holds: crowdHolds, ours: result{Cost: 6, Requests: 150}, plain: result{Cost: 4, Requests: 100}, want: true},
		{name: "late", holds: crowdHolds, ours: result{Cost: 1.6}, plain: result{Cost: 0.5}},
		{name: "throttled", holds: crowdHolds, ours: result{Requests: 11}},
		{name: "a watcher never knows", holds: crowdHolds, ours: result{Faults: 1}},
		{name: "tags in time", holds: tagsHold, ours: result{Cost: 6, Requests: 62}, plain: result{Cost: 5.2, Requests: 52}, want: true},
		{name: "tags with too many requests", holds: tagsHold, ours: result{Cost: 6, Requests: 63}, plain: result{Cost: 5.2, Requests: 52}},
		{name: "tags too slowly", holds: tagsHold, ours: result{Cost: 7, Requests: 52}, plain: result{Cost: 5.2, Requests: 52}},
	} {
		if got := tt.holds(tt.ours, tt.plain); got != tt.want {
			t.Errorf("%s: holds is %t, want %t", tt.name, got, tt.want)
		}
	}
}
