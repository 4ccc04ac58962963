package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/handler"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

// A rig is a running handler, its cloud, and a node that records what is done to it.
type rig struct {
	*testing.T
	server  *imdstest.Server
	client  *imds.Client
	handler *handler.Handler
	sigterm context.CancelFunc
	exited  chan struct{}
	exitErr error

	mu      sync.Mutex
	actions []string
	budget  time.Duration // of the latest drain
	script  []func(context.Context) error
}

func newRig(t *testing.T, server *imdstest.Server) *rig {
	t.Cleanup(func() { server.Close() })
	client, err := cloudmeta.Detect(t.Context(), &imds.Options{Endpoint: "127.0.0.1:1", Transport: server})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	r := &rig{T: t, server: server, client: client, exited: make(chan struct{})}
	r.handler, err = newHandler(client, r.hook, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	return r
}

func (r *rig) start() {
	var ctx context.Context
	ctx, r.sigterm = context.WithCancel(r.Context())
	go func() {
		defer close(r.exited)
		r.exitErr = r.handler.Run(ctx)
	}()
	r.Cleanup(func() { <-r.exited })
}

// started returns a rig whose handler has settled, with nothing pending.
func started(t *testing.T, server *imdstest.Server) *rig {
	r := newRig(t, server)
	r.start()
	r.after(3*time.Second, "uncordon")
	return r
}

func onEveryCloud(t *testing.T, test func(*testing.T, *imdstest.Server)) {
	for name, server := range map[string]func() *imdstest.Server{"aws": imdstest.NewAWS, "azure": imdstest.NewAzure, "gcp": imdstest.NewGCP} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, server()) }) })
	}
}

func (r *rig) hook(ctx context.Context, action string, _ ...string) error {
	r.mu.Lock()
	r.actions = append(r.actions, action)
	if deadline, _ := ctx.Deadline(); action == "drain" {
		r.budget = time.Until(deadline).Round(time.Millisecond)
	}
	step := context.Context.Err
	if len(r.script) > 0 {
		step, r.script = r.script[0], r.script[1:]
	}
	r.mu.Unlock()
	return step(ctx)
}

// next scripts the coming runs of the hook. Later ones succeed at once.
func (r *rig) next(steps ...func(context.Context) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.script = steps
}

func fail(context.Context) error { return errors.New("the API server is down") }

func take(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
		return ctx.Err()
	}
}

// after lets d pass, and checks the hook's runs since the last check.
func (r *rig) after(d time.Duration, want ...string) {
	r.Helper()
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.actions, want) {
		r.Fatalf("the hook ran %q, want %q", r.actions, want)
	}
	r.actions = nil
}

func (r *rig) must(id string, err error) string {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
	return id
}

func (r *rig) preempt() string { return r.must(r.server.Preempt(2 * time.Minute)) }

func (r *rig) wantReadyz(want int) {
	r.Helper()
	w := httptest.NewRecorder()
	readyz(r.handler)(w, nil)
	if w.Code != want {
		r.Fatalf("/readyz = %d %q, want %d", w.Code, w.Body, want)
	}
}

func (r *rig) wait() error {
	<-r.exited
	return r.exitErr
}

func TestDrainsOnceAndRecovers(t *testing.T) {
	onEveryCloud(t, func(t *testing.T, server *imdstest.Server) {
		r := started(t, server)
		for range 2 { // AWS and GCP give the second notice the ID of the first
			id := r.preempt()
			r.after(time.Second, "drain")
			r.after(11 * time.Second)
			server.Withdraw(id)
			r.after(time.Second, "uncordon")
		}
	})
}

func TestRetriesAFailedDrain(t *testing.T) {
	onEveryCloud(t, func(t *testing.T, server *imdstest.Server) {
		r := started(t, server)
		r.next(fail, fail)
		r.preempt()
		r.after(time.Second, "drain")
		r.after(2*retryEvery, "drain", "drain")
		r.after(2 * retryEvery)
	})
}

func TestUncordonsAfterAFailedDrain(t *testing.T) {
	onEveryCloud(t, func(t *testing.T, server *imdstest.Server) {
		r := started(t, server)
		r.next(fail, fail)
		id := r.preempt()
		r.after(time.Second, "drain")
		server.Withdraw(id)
		r.after(time.Second, "uncordon")
		r.after(retryEvery, "uncordon")
		r.after(2 * retryEvery)
	})
}

func TestHungUncordonDelaysNoDrain(t *testing.T) {
	onEveryCloud(t, func(t *testing.T, server *imdstest.Server) {
		r := newRig(t, server)
		r.next(take(time.Hour))
		r.start()
		r.after(3*time.Second, "uncordon")
		r.preempt()
		r.after(time.Second, "drain")
		r.after(minAttempt + retryEvery)
	})
}

func TestDrainBudget(t *testing.T) {
	for name, tt := range map[string]struct {
		code         string
		notice, want time.Duration
		clockOffset  time.Duration // of the service
	}{
		"future":      {code: "terminate", notice: 2 * time.Minute, want: 2 * time.Minute},
		"wrong clock": {code: "terminate", notice: 2 * time.Minute, clockOffset: time.Hour, want: 2 * time.Minute},
		"near":        {code: "terminate", notice: 3 * time.Second, want: minAttempt},
		"past":        {code: "terminate", notice: -time.Minute, want: minAttempt},
		"unknown":     {code: "Terminated", notice: 0, want: minAttempt},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := imdstest.NewAWS()
				server.Update(func(m *imdstest.Machine) { m.ClockOffset = tt.clockOffset })
				r := newRig(t, server)
				r.must(r.server.Publish(imdstest.Event{Code: tt.code, NotBefore: time.Now().Add(tt.notice)}))
				r.next(take(time.Hour))
				r.start()
				r.after(time.Second, "drain")
				r.mu.Lock()
				var tolerance time.Duration
				if tt.clockOffset != 0 {
					tolerance = time.Second // the Date header has whole seconds
				}
				if (r.budget - tt.want).Abs() > tolerance {
					t.Errorf("budget = %v, want %v", r.budget, tt.want)
				}
				r.mu.Unlock()
				time.Sleep(tt.want + retryEvery)
				r.after(0, "drain") // the hung one was ended and tried again
			})
		})
	}
}

func TestWaitsUntilDueAndIgnoresPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := started(t, imdstest.NewAzure())
		r.must(r.server.Publish(imdstest.Event{Code: "Freeze", NotBefore: time.Now().Add(time.Second)}))
		r.must(r.server.Publish(imdstest.Event{Code: "Reboot", NotBefore: time.Now().Add(lead + 20*time.Second)}))
		r.after(19 * time.Second)
		r.after(time.Second+retryEvery, "drain")
	})
}

func TestRunsOneHookAtATimeAndStaysCordonedWhileAnEventStands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := started(t, imdstest.NewAzure())
		r.next(take(20 * time.Second))
		first := r.preempt()
		second := r.must(r.server.Publish(imdstest.Event{Code: "Redeploy", NotBefore: time.Now().Add(lead)}))
		r.after(19*time.Second, "drain")
		r.after(2*time.Second, "drain")
		r.server.Withdraw(first)
		r.after(11 * time.Second)
		r.server.Withdraw(second)
		r.after(2*time.Second, "uncordon")
	})
}

func TestAWithdrawalStopsABlockedDrain(t *testing.T) {
	onEveryCloud(t, func(t *testing.T, server *imdstest.Server) {
		r := started(t, server)
		r.next(take(time.Hour))
		id := r.preempt()
		r.after(time.Second, "drain")
		server.Withdraw(id)
		r.after(2*time.Second, "uncordon")
	})
}

func TestNotReadyWhileTheHookCannotUncordon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, imdstest.NewAWS())
		r.next(fail)
		r.start()
		r.after(time.Second, "uncordon")
		r.wantReadyz(http.StatusServiceUnavailable)
		r.after(retryEvery, "uncordon")
		r.wantReadyz(http.StatusOK)
	})
}

func TestStaysCordonedWhileAFeedFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := started(t, imdstest.NewAWS())
		id := r.preempt()
		heal := r.server.Inject(imdstest.Fault{Path: "maintenance", Effect: imdstest.Status(500)})
		r.after(15*time.Second, "drain")
		r.server.Withdraw(id)
		r.after(10 * time.Second)
		heal()
		r.after(10*time.Second, "uncordon")
	})
}

func TestReadyzFollowsTheFeedsDuringADrain(t *testing.T) {
	onEveryCloud(t, func(t *testing.T, server *imdstest.Server) {
		r := newRig(t, server)
		r.wantReadyz(http.StatusServiceUnavailable)
		r.start()
		r.after(3*time.Second, "uncordon")
		r.wantReadyz(http.StatusOK)

		r.next(take(25 * time.Second))
		r.preempt()
		r.after(time.Second, "drain")
		server.Inject(imdstest.Fault{Effect: imdstest.Hang(), For: 11 * time.Second})
		r.after(10 * time.Second)
		r.wantReadyz(http.StatusServiceUnavailable)
		r.after(10 * time.Second)
		r.wantReadyz(http.StatusOK)
	})
}

func TestSIGTERMLetsADrainFinish(t *testing.T) {
	onEveryCloud(t, func(t *testing.T, server *imdstest.Server) {
		r := started(t, server)
		r.next(take(20 * time.Second))
		r.preempt()
		r.after(time.Second, "drain")
		signalled := time.Now()
		r.sigterm()
		if err := r.wait(); err != nil || time.Since(signalled) < 19*time.Second {
			t.Errorf("exited after %v with %v, want the whole drain and nil", time.Since(signalled), err)
		}
		r.after(0)
	})
}

func TestSIGTERMReadsOnceMore(t *testing.T) {
	onEveryCloud(t, func(t *testing.T, server *imdstest.Server) {
		r := started(t, server)
		// The delay puts the notice after the watch's end, and before the last read.
		server.Inject(imdstest.Fault{Effect: imdstest.Delay(100 * time.Millisecond)})
		r.sigterm()
		r.preempt()
		if err := r.wait(); err != nil {
			t.Error(err)
		}
		r.after(0, "drain")
	})
}

func TestSIGTERMInAnOutageUsesWhatWasKnown(t *testing.T) {
	onEveryCloud(t, func(t *testing.T, server *imdstest.Server) {
		r := started(t, server)
		r.next(fail, fail)
		r.preempt()
		r.after(time.Second, "drain")
		server.Inject(imdstest.Fault{Effect: imdstest.Hang()})
		r.sigterm()
		if err := r.wait(); err == nil {
			t.Error("the last drain failed, and run returned nil")
		}
		r.after(0, "drain")
	})
}

func TestCloudWithoutEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, imdstest.NewOpenStack())
		r.start()
		if err := r.wait(); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("run = %v, want ErrUnsupported", err)
		}
	})
}

func TestDetectionWaitsOutAnOutage(t *testing.T) {
	onEveryCloud(t, func(t *testing.T, server *imdstest.Server) {
		defer server.Close()
		server.Inject(imdstest.Fault{Effect: imdstest.Status(503), For: 10 * time.Minute})
		client, err := detect(t.Context(), imds.Options{Transport: server, Host: fstest.MapFS{}})
		require.NoError(t, err)
		client.Close()
	})
}

func TestSIGTERMDuringDetection(t *testing.T) {
	onEveryCloud(t, func(t *testing.T, server *imdstest.Server) {
		defer server.Close()
		opts := imds.Options{Transport: server, Host: fstest.MapFS{}}
		signalled, sigterm := context.WithCancel(t.Context())
		sigterm()

		client, err := detect(signalled, opts)
		require.NoError(t, err, "a healthy service should still be found, for the last read")
		client.Close()

		server.Inject(imdstest.Fault{Effect: imdstest.Status(503)})
		start := time.Now()
		_, err = detect(signalled, opts)
		assert.Error(t, err)
		assert.Equal(t, 2*time.Second, time.Since(start))
	})
}
