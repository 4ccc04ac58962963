package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/cloudmeta/cloudmeta/handler"
	"github.com/cloudmeta/cloudmeta/imds"
)

const (
	lead       = 10 * time.Minute // how long before an event to drain
	minAttempt = 30 * time.Second // the least time that a hook gets, however late the notice
	retryEvery = 5 * time.Second  // the pause after a hook fails
)

// A hook carries out "drain" or "uncordon", and gives up when ctx ends.
type hook func(ctx context.Context, action string, env ...string) error

func newHandler(client *imds.Client, run hook, log *slog.Logger) (*handler.Handler, error) {
	turn := make(chan struct{}, 1) // full while the hook runs
	runInTurn := func(ctx context.Context, deadline time.Time, action string, env ...string) error {
		select {
		case turn <- struct{}{}:
			defer func() { <-turn }()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		ctx, cancel := context.WithTimeout(ctx, min(max(time.Until(deadline), minAttempt), lead))
		defer cancel()
		return run(ctx, action, env...)
	}
	return handler.New(client, handler.Options{
		Drain: func(ctx context.Context, n handler.Notice) error {
			env := append(n.Environ(), "CLOUDMETA_ACTION=drain", "EVENT_ID="+n.ID, "EVENT_KIND="+string(n.Kind))
			return runInTurn(ctx, n.Deadline, "drain", env...)
		},
		Restore: func(ctx context.Context) error {
			return runInTurn(ctx, time.Now(), "uncordon", "CLOUDMETA_ACTION=restore", "EVENT_ID=", "EVENT_KIND=")
		},
		Lead:        lead,
		MinBackoff:  retryEvery,
		MaxBackoff:  retryEvery,
		StopTimeout: lead + minAttempt, // SIGTERM must not cut a drain short.
		Logger:      log,
	})
}

// readyz fails while a feed cannot be read. It also fails while the hook cannot
// uncordon, which shows at the start that its account lacks rights.
func readyz(h *handler.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		status := h.Status()
		if err := cmp.Or(status.Err, status.RestoreErr); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}
