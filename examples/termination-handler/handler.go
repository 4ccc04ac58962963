package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

const (
	lead       = 10 * time.Minute // how long before an event to drain
	minAttempt = 30 * time.Second // the least time that a hook gets, however late the notice
	retryEvery = 5 * time.Second  // the pause after a hook fails
	lastRead   = 2 * time.Second  // the time for one more read of events after a signal
)

// A hook carries out "drain" or "uncordon", and gives up when ctx ends.
type hook func(ctx context.Context, action string, e imds.Event) error

type handler struct {
	client *imds.Client
	hook   hook
	log    *slog.Logger

	drained map[string]bool // by event ID
	// stopUncordon cancels the uncordon that was last started. It is nil while the
	// node may still need one. That includes the start, since the previous process
	// may have drained the node for a reboot.
	stopUncordon func()
}

// run handles events until ctx ends.
func (h *handler) run(ctx context.Context) error {
	h.drained = make(map[string]bool)
	defer h.cancelUncordon()

	var pending []imds.Event
	// Resync repeats the update, which retries a drain and lets an event fall due.
	for u, err := range h.client.Watch(ctx, &imds.WatchOptions{Resync: retryEvery}) {
		if err != nil && ctx.Err() == nil {
			return err
		}
		if err != nil {
			break
		}
		pending = u.Pending
		for _, e := range u.Removed {
			delete(h.drained, e.ID) // the same ID may come again
		}
		if err := h.drain(ctx, pending); err != nil {
			h.log.Error("drain failed", "err", err)
		}
		// A feed that cannot be read may hide an event, so uncordon only if all answer.
		if u.Err == nil && !slices.ContainsFunc(pending, disruptive) && h.stopUncordon == nil {
			h.stopUncordon = h.uncordon(ctx)
		}
	}

	// Read the events once more. The signal may come from the interruption itself,
	// which on GCP begins at the same moment as its notice.
	readCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastRead)
	defer cancel()
	events, err := h.client.Events(readCtx, nil)
	if err != nil {
		h.log.Warn("last read failed", "err", err)
		events = append(events, pending...)
	}
	return h.drain(ctx, events)
}

func disruptive(e imds.Event) bool { return e.Kind.Disruptive() }

// timeLeft goes by this machine's clock or the cloud's, whichever leaves less. It
// is negative if the event's time is past or unknown.
func timeLeft(e imds.Event) time.Duration { return time.Until(e.NotBefore.Add(-max(e.ClockOffset, 0))) }

// drain runs the hook once for all the events that are newly due.
func (h *handler) drain(ctx context.Context, events []imds.Event) error {
	due := slices.DeleteFunc(slices.Clone(events), func(e imds.Event) bool {
		return !disruptive(e) || !e.Due(lead) || h.drained[e.ID]
	})
	if len(due) == 0 {
		return nil
	}
	first := slices.MinFunc(due, func(a, b imds.Event) int { return cmp.Compare(timeLeft(a), timeLeft(b)) })
	// If NotBefore is past or unknown, the machine is still running, so try anyway.
	budget := min(max(timeLeft(first), minAttempt), lead)
	// SIGTERM must not cut a drain short.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), budget)
	defer cancel()

	h.cancelUncordon()
	h.log.Info("draining", "event", first.ID, "kind", first.Kind, "budget", budget.Round(time.Second))
	if err := h.hook(ctx, "drain", first); err != nil {
		return fmt.Errorf("drain for %s: %w", first.ID, err)
	}
	for _, e := range due {
		h.drained[e.ID] = true
	}
	h.log.Info("drained", "event", first.ID)
	return nil
}

// uncordon keeps trying in the background, so that it never delays a drain.
func (h *handler) uncordon(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			attempt, cancel := context.WithTimeout(ctx, minAttempt)
			err := h.hook(attempt, "uncordon", imds.Event{})
			cancel()
			if err == nil {
				h.log.Info("in service")
				return
			}
			h.log.Warn("uncordon failed", "err", err)
			select {
			case <-time.After(retryEvery):
			case <-ctx.Done():
			}
		}
	}()
	return func() { cancel(); <-done }
}

// cancelUncordon stops any uncordon, and notes that another will be needed.
func (h *handler) cancelUncordon() {
	if h.stopUncordon != nil {
		h.stopUncordon()
		h.stopUncordon = nil
	}
}

// readyz reports whether every feed can be read. It asks the client, because the
// loop in run sees no update during a drain.
func (h *handler) readyz(w http.ResponseWriter, _ *http.Request) {
	for _, feed := range h.client.Health().Feeds {
		switch {
		case feed.WatchedSince.IsZero():
			http.Error(w, feed.Name+": not watched", http.StatusServiceUnavailable)
			return
		case feed.Err != nil:
			http.Error(w, feed.Name+": "+feed.Err.Error(), http.StatusServiceUnavailable)
			return
		}
	}
	fmt.Fprintln(w, "ok")
}
