package bench

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/compare/clients"
)

// These are tests because only a test can have a fake clock. They print their
// figures as benchmarks do, for the command to read and judge.

var span = flag.Duration("span", 14*time.Minute, "how long TestWatcherFootprint simulates")

var eventClouds = []imds.Cloud{imds.AWS, imds.Azure, imds.GCP}

// A watched is a fake in memory, with watchers on one client.
type watched struct {
	fake              *imdstest.Server
	requests, notices atomic.Int64
}

func (w *watched) RoundTrip(r *http.Request) (*http.Response, error) {
	w.requests.Add(1)
	return w.fake.RoundTrip(r)
}

func watch(t *testing.T, cloud imds.Cloud, watchers int) *watched {
	w := &watched{fake: clients.NewFake(cloud)}
	fence := must(clients.NewFence("http://127.0.0.1:1")) // never dialled
	client := must(fence.Cloudmeta(cloud, imds.Options{Transport: w}))
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for range watchers {
		running.Go(func() {
			for update, err := range client.Watch(ctx, nil) {
				if err != nil && ctx.Err() == nil {
					t.Errorf("Watch: %v", err)
				}
				w.notices.Add(int64(len(update.Added)))
			}
		})
	}
	t.Cleanup(func() {
		cancel()
		running.Wait()
		client.Close()
		w.fake.Close()
	})
	return w
}

// live lets d pass, with one notice and one outage in it.
func (w *watched) live(d time.Duration) {
	id := must(w.fake.Preempt(time.Minute))
	time.Sleep(15 * time.Second)
	w.fake.Withdraw(id)
	w.fake.Inject(imdstest.Fault{Effect: imdstest.Status(http.StatusServiceUnavailable), After: 10 * time.Second, For: 15 * time.Second})
	time.Sleep(d - 15*time.Second)
	w.fake.Heal()
}

func TestWatchersSharePolls(t *testing.T) {
	for _, cloud := range eventClouds {
		t.Run(string(cloud), func(t *testing.T) {
			requests := func(watchers int) (n int64) {
				synctest.Test(t, func(t *testing.T) {
					w := watch(t, cloud, watchers)
					time.Sleep(10*time.Minute + time.Second/2)
					n = w.requests.Load()
				})
				return n
			}
			one, hundred := requests(1), requests(100)
			fmt.Printf("BenchmarkWatchers/cloud=%s/client=cloudmeta 1 %d one %d hundred\n", cloud, one, hundred)
			if one == 0 || hundred >= 2*one {
				t.Errorf("one watcher sent %d requests and 100 sent %d", one, hundred)
			}
		})
	}
}

func TestWatcherFootprint(t *testing.T) {
	const days = 7
	if *span < days*time.Minute {
		t.Fatalf("-span is %v; the least is %v", *span, days*time.Minute)
	}
	for _, cloud := range eventClouds {
		t.Run(string(cloud), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := watch(t, cloud, 1)
				time.Sleep(time.Second / 2) // so that no sample falls on a poll
				var heap, goroutines [days]int
				for day := range days {
					w.live(*span / days)
					heap[day], goroutines[day] = w.footprint()
				}
				fmt.Printf("BenchmarkFootprint/cloud=%s/client=cloudmeta 1 %d first-heap %d last-heap %d first-goroutines %d last-goroutines\n",
					cloud, heap[0], heap[days-1], goroutines[0], goroutines[days-1])
				if got := w.notices.Load(); got != days {
					t.Errorf("the watcher saw %d notices, want %d", got, days)
				}
			})
		})
	}
}

// footprint measures the whole process, less the fake's log.
func (w *watched) footprint() (heap, goroutines int) {
	synctest.Wait()
	w.fake.ClearRequests()
	runtime.GC()
	runtime.GC() // pools take two
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc), runtime.NumGoroutine()
}
