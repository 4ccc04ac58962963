package demo

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cloudmeta/cloudmeta/azure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/handler"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func drainAndRestore(ctx context.Context, s *stage) {
	server := imdstest.NewAzure()
	c := s.client(azure.Provider(nil), server, imds.Options{})
	if c == nil {
		return
	}
	id, err := server.Publish(imdstest.Event{Code: "Reboot", NotBefore: time.Now().Add(5 * time.Minute)})
	if !s.noError(err) {
		return
	}
	s.service("schedules a reboot")

	notices, stops, restores := make(chan handler.Notice, 1), make(chan error, 1), make(chan struct{}, 1)
	h, err := handler.New(c, handler.Options{
		// This drain never finishes, as when a disruption budget holds back a pod.
		Drain: func(drainCtx context.Context, n handler.Notice) error {
			notices <- n
			select {
			case <-drainCtx.Done():
				stops <- context.Cause(drainCtx)
				return drainCtx.Err()
			case <-ctx.Done(): // The demo was interrupted.
				return nil
			}
		},
		Restore: func(context.Context) error {
			restores <- struct{}{}
			return nil
		},
	})
	if !s.noError(err) {
		return
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	running.Go(func() { _ = h.Run(ctx) }) // If it fails, the next step never comes.

	n, ok := receive(ctx, s, notices)
	if !ok {
		return
	}
	s.expect(n.ID == id && !n.Guessed && len(restores) == 0, "drains for the %s, with a deadline %s", n.Kind, term.Relative(n.Deadline))
	sleep(ctx, 1500*time.Millisecond)
	server.Withdraw(id)
	s.service("withdraws it, while the drain is still under way")
	cause, ok := receive(ctx, s, stops)
	if !ok {
		return
	}
	s.expect(errors.Is(cause, handler.ErrWithdrawn), "stops the drain: %v", cause)
	if _, ok := receive(ctx, s, restores); ok {
		s.expect(len(notices) == 0, "restores the machine")
	}
}

// receive waits for a value. If ctx ends first, it records that and reports false.
func receive[T any](ctx context.Context, s *stage, values <-chan T) (value T, ok bool) {
	select {
	case value = <-values:
		return value, true
	case <-ctx.Done():
		return value, s.noError(ctx.Err())
	}
}
