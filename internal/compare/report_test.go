package main

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/cloudmeta/cloudmeta/imds"
)

func TestPrintTable(t *testing.T) {
	fast, slow := result{Text: "fast", Cost: 1, Holds: true}, result{Text: "slow", Cost: 2}
	var out strings.Builder
	printTable(&out, []line{
		{title: "A", cloud: imds.AWS, peer: "P", theirs: slow, ours: fast, target: "t"},
		{title: "A", cloud: imds.AWS, peer: "Q", theirs: result{Text: "near", Cost: 1.05}, ours: fast, target: "t"},
		{title: "A", cloud: imds.GCP, peer: "P", theirs: fast, ours: slow, target: "t"},
		{title: "B", cloud: imds.GCP, peer: "P", theirs: result{Text: "fails", Faults: 1}, ours: slow},
		{title: "C", cloud: imds.GCP, peer: "P", theirs: fast, ours: result{Err: "crashed"}, target: "t"},
	})
	want := `| Case | Cloud | Official client | cloudmeta | Target | Holds | Ahead |
|---|---|---|---|---|---|---|
| A | AWS | P: slow | fast | t | yes | cloudmeta |
|  | AWS | Q: near | fast | t | yes | level |
|  | GCP | P: fast | slow | t | **no** | **official** |
| B | GCP | P: fails | slow |  |  | cloudmeta |
| C | GCP | P: fast | not measured | t | unknown |  |

Targets that hold: 1 of 3. Lines with the official client ahead: 1. Within a tenth is level.
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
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
