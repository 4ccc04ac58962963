package imds_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

// These tests check that the user's code and a provider's cannot stop the client.

// misbehaving is a log handler that calls a function in place of writing.
type misbehaving struct {
	slog.Handler
	call func()
}

func (misbehaving) Enabled(context.Context, slog.Level) bool { return true }

func (h misbehaving) Handle(context.Context, slog.Record) error {
	h.call()
	return nil
}

func TestABadLoggerOrHookStopsNothing(t *testing.T) {
	installers := map[string]func(o *imds.Options, call func()){
		"logger":  func(o *imds.Options, call func()) { o.Logger = slog.New(misbehaving{slog.DiscardHandler, call}) },
		"OnRetry": func(o *imds.Options, call func()) { o.Retry.OnRetry = func(error, time.Duration) { call() } },
		"Attempt": func(o *imds.Options, call func()) {
			o.Trace = &imds.Trace{Attempt: func(context.Context, imds.Attempt) { call() }}
		},
		"Refresh": func(o *imds.Options, call func()) {
			o.Trace = &imds.Trace{Refresh: func(context.Context, imds.Refresh) { call() }}
		},
	}
	misdeeds := map[string]func(testEnded <-chan struct{}){
		"blocks": func(testEnded <-chan struct{}) { <-testEnded },
		"panics": func(<-chan struct{}) { panic("boom") },
		"exits":  func(<-chan struct{}) { runtime.Goexit() },
	}
	for who, install := range installers {
		for what, misdeed := range misdeeds {
			tb.Run(t, who+" "+what, func(t *testing.T) {
				server, called := imdstest.NewAWS(), make(chan struct{}, 1)
				client := tb.Client(t, aws.Provider(nil), server, func(o *imds.Options) {
					install(o, func() {
						select {
						case called <- struct{}{}:
						default:
						}
						misdeed(t.Context().Done())
					})
				})
				watch := tb.Watch(t, client, nil)
				time.Sleep(time.Minute)

				heal := server.Inject(always(imdstest.Status(http.StatusServiceUnavailable)))
				tb.Takes(t, 0, 20*time.Second, func() { tb.Is(t, tb.Err(client.Get(tb.Deadline(t, 20*time.Second), idPath)), imds.ErrUnavailable) })
				tb.Is(t, watch.Last(t).Err, imds.ErrUnavailable)
				heal()
				watch.AwaitAdded(t, 2*time.Second, func() { tb.Must(server.Preempt(time.Minute))(t) })
				assert.Len(t, called, 1, "the test did not reach the code")
			})
		}
	}
}

func TestABlockedLoggerKeepsNoWatchPastItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := tb.Client(t, aws.Provider(nil), imdstest.NewAWS(), func(o *imds.Options) {
			o.Logger = slog.New(misbehaving{slog.DiscardHandler, func() { <-t.Context().Done() }})
		})
		tb.Takes(t, 10*ms, 10*ms, func() {
			for _, err := range client.Watch(tb.Deadline(t, 10*ms), nil) {
				tb.Is(t, err, context.DeadlineExceeded)
			}
		})
	})
}

func TestATransportThatIgnoresItsContextIsLeftBehind(t *testing.T) {
	for _, endpoint := range []string{"metadata.invalid", ""} {
		synctest.Test(t, func(t *testing.T) {
			server, healed := imdstest.NewAWS(), time.Now().Add(time.Minute)
			client := tb.Client(t, aws.Provider(nil), tb.Transport(func(r *http.Request) (*http.Response, error) {
				if time.Now().Before(healed) {
					<-t.Context().Done()
				}
				return server.RoundTrip(r)
			}), func(o *imds.Options) { o.Endpoint = endpoint })

			tb.Takes(t, time.Second, time.Second, func() { tb.Is(t, tb.Err(client.Get(tb.Deadline(t, time.Second), idPath)), imds.ErrTimeout) })
			tb.Takes(t, 10*time.Second, 10*time.Second+50*ms, func() {
				for u, err := range client.Watch(tb.Deadline(t, 10*time.Second), nil) {
					assert.True(t, u.Err != nil || err != nil)
				}
			})
			tb.Must(server.Preempt(time.Hour))(t)
			watch := tb.Watch(t, client, nil)
			time.Sleep(time.Until(healed))
			watch.AwaitAdded(t, 3*time.Second, func() {})
			tb.Takes(t, 0, 50*ms, func() { assert.NoError(t, client.Close()) })
		})
	}
}

func TestAProvidersEmptyErrorIsStillTyped(t *testing.T) {
	for name, failure := range map[string]error{
		"no cause":          &imds.Error{},
		"a nil pointer":     (*imds.Error)(nil),
		"wrapped, no cause": fmt.Errorf("reading: %w", &imds.Error{}),
	} {
		tb.Run(t, name, func(t *testing.T) {
			p := imds.Provider{Cloud: "careless"}
			p.Instance = func(context.Context, *imds.Conn) (imds.Instance, error) { return imds.Instance{}, failure }
			p.Feeds = []imds.Feed{{Name: "feed", Poll: func(context.Context, *imds.Conn) ([]imds.Event, error) { return nil, failure }}}
			client := tb.Client(t, p, imdstest.NewAWS())
			for _, err := range []error{tb.Err(client.Instance(t.Context())), tb.Err(client.Events(t.Context(), nil)), tb.Watch(t, client, nil).Last(t).Err} {
				assert.Contains(t, tb.Is(t, err, imds.ErrMalformed).Error(), "gave no cause")
			}
		})
	}
}

func TestAProviderThatReportsNoAddressHasFailed(t *testing.T) {
	p := imds.Provider{Cloud: "careless"}
	p.Network = func(context.Context, *imds.Conn, func(imds.Network)) error { return nil }
	tb.Is(t, tb.Err(tb.Client(t, p, imdstest.NewAWS()).Network(t.Context())), imds.ErrMalformed)
}

func TestAWrappedErrorKeepsItsDetailsAndSaysThemOnce(t *testing.T) {
	p := imds.Provider{Cloud: "wordy"}
	p.Instance = func(context.Context, *imds.Conn) (imds.Instance, error) {
		return imds.Instance{}, fmt.Errorf("reading the ID: %w", &imds.Error{Path: "/id", Status: 403, Attempts: 2, Hint: "ask nicely", Err: imds.ErrDenied})
	}
	e := tb.Is(t, tb.Err(tb.Client(t, p, imdstest.NewAWS()).Instance(t.Context())), imds.ErrDenied)
	assert.Equal(t, &imds.Error{Cloud: "wordy", Op: "instance", Path: "/id", Status: 403, Attempts: 2, Hint: "ask nicely", Err: e.Err}, e)
	assert.EqualError(t, e, "wordy instance: reading the ID: /id: refused (HTTP 403, 2 attempts); hint: ask nicely")
}
