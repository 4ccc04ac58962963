package emulate

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/imds"
)

// start plays an emulator, and returns a client for it and a function that ends
// the play and returns its log.
func start(t *testing.T, cloud imds.Cloud, scenario string, events, faults []string) (*imds.Client, func() []string) {
	t.Helper()
	t.Setenv("AWS_EC2_METADATA_DISABLED", "")
	t.Setenv("AWS_EC2_METADATA_V1_DISABLED", "")
	e, err := New(cloud, scenario, events, faults)
	if err != nil {
		t.Fatal(err)
	}
	providers := cloudmeta.Providers()
	p := providers[slices.IndexFunc(providers, func(p imds.Provider) bool { return p.Cloud == e.Cloud })]
	c, err := imds.New(p, &imds.Options{Endpoint: "imds.test", Transport: e.Server, Host: fstest.MapFS{}, Timeout: 2 * time.Second})
	if err != nil {
		t.Fatal(err)
	}
	var mu sync.Mutex
	var lines []string
	log := func(line string) {
		mu.Lock()
		defer mu.Unlock()
		lines = append(lines, line)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { e.Play(ctx, log) })
	running.Go(func() { e.LogRequests(ctx, log) })
	stop := func() []string {
		c.Close()
		cancel()
		running.Wait()
		return lines
	}
	t.Cleanup(func() { stop() })
	return c, stop
}

func TestSchedule(t *testing.T) {
	for _, cloud := range []imds.Cloud{imds.AWS, imds.Azure, imds.GCP} {
		synctest.Test(t, func(t *testing.T) {
			c, stop := start(t, cloud, "", []string{"preempt, after=5s, notice=1m, for=10s"}, []string{"status=403,method=get,after=25s,for=10s"})
			for i, want := range []struct {
				events int
				err    error
			}{{0, nil}, {1, nil}, {0, nil}, {0, imds.ErrDenied}, {0, nil}} {
				if events, err := c.Events(t.Context(), nil); len(events) != want.events || !errors.Is(err, want.err) {
					t.Errorf("%s after %d0 s: got %d events and %v, want %v", cloud, i, len(events), err, want)
				}
				time.Sleep(10 * time.Second)
			}
			log := stop()
			for _, want := range []string{"event withdrawn: preempt, after=5s, notice=1m, for=10s", "fault ends: status=403,method=get,after=25s,for=10s"} {
				if !slices.Contains(log, want) {
					t.Errorf("the log lacks %q: %q", want, log)
				}
			}
		})
	}
}

func TestRequestsAreLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, stop := start(t, imds.GCP, "", nil, nil)
		for range 3 {
			_, _ = c.Get(t.Context(), "/computeMetadata/v1/instance/id") // only the log matters
			time.Sleep(150 * time.Millisecond)
		}
		if got := stop(); !slices.Equal(got, slices.Repeat([]string{"GET /computeMetadata/v1/instance/id 200"}, 3)) {
			t.Errorf("got %q", got)
		}
	})
}

func TestScenarios(t *testing.T) {
	// The kinds of error from Credentials and then Events, 10.5 s in.
	want := map[string][2]string{
		"preempt": {}, "flaky": {}, "imdsv1": {}, "outage": {"unavailable", "unavailable"}, "throttled": {"throttled", "throttled"},
		"no-identity": {"no_identity", ""}, "hop-limit": {"unavailable", "unavailable"}, "token-refused": {"denied", "denied"},
		"slow-events": {"", "timeout"}, "slow-boot": {"malformed", "malformed"}, "several-identities": {"denied", ""}, "gke-pod": {"", "unsupported"},
	}
	for _, s := range Scenarios() {
		synctest.Test(t, func(t *testing.T) {
			c, _ := start(t, "", s.Name, nil, nil)
			time.Sleep(10500 * time.Millisecond)
			_, first := c.Credentials(t.Context(), nil)
			events, second := c.Events(t.Context(), nil)
			got := [2]string{imds.ErrorKind(first), imds.ErrorKind(second)}
			if got != want[s.Name] || (len(events) > 0) != (s.Name == "preempt") || c.Health().Tokenless != (s.Name == "imdsv1") {
				t.Errorf("%s: got %q and %d events, want %q", s.Name, got, len(events), want[s.Name])
			}
		})
	}
}
