package drain

import (
	"flag"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	schedules = flag.Uint64("schedules", 100, "how many schedules to play, one for each seed")
)

func TestChaos(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "")
	defer debug.SetGCPercent(debug.SetGCPercent(800)) // The live heap is tiny, so the default collects all the time.
	failed, counts := 0, make(map[string]int)
	for seed := *firstSeed; seed < *firstSeed+*schedules; seed++ {
		var w *world
		synctest.Test(t, func(t *testing.T) {
			w = newWorld(t, seed, counts)
			w.play()
		})
		if len(w.violations) > 0 {
			failed++
			t.Errorf("seed %d: %s", seed, w.violations[0])
		}
		if *schedules == 1 || len(w.violations) > 0 && failed == 1 {
			t.Logf("seed %d:\n%s", seed, strings.Join(w.timeline, "\n"))
		}
	}
	t.Logf("%d of %d schedules failed; %v", failed, *schedules, counts)

	// A judge that is never put to work proves nothing.
	for _, name := range []string{"drains judged", "restores judged", "all-clears judged", "finished reboots judged", "crashes in a call"} {
		if *schedules >= 100 && counts[name] == 0 {
			t.Errorf("no %s", name)
		}
	}
}
