// Package handler turns a cloud's notice of an interruption into a drain, and
// undoes the drain when the notice has gone.
//
// The caller supplies the work, as [Options.Drain] and [Options.Restore]. A
// [Handler] decides when to call them: it waits until an event is due, retries
// what fails, cancels a drain whose event is withdrawn, and never takes an outage
// of the metadata service for an all-clear.
//
// Each function in the options runs on a goroutine of its own, and a panic in one
// counts as a failure.
package handler

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/cloudmeta/cloudmeta/imds"
)

// The context of a drain or a restore is cancelled with one of these as its
// [context.Cause].
var (
	// ErrWithdrawn means that the event is no longer pending.
	ErrWithdrawn = errors.New("the event was withdrawn")
	// ErrNewNotice means that an event fell due during the restore.
	ErrNewNotice = errors.New("a new event is due")
	// ErrStopped means that [Handler.Run] is ending.
	ErrStopped = errors.New("the handler has stopped")
)

// A Handler acts on one machine's events. It is safe for concurrent use.
type Handler struct {
	client  *imds.Client
	options Options // with the defaults filled in
	running atomic.Bool
	status  atomic.Pointer[Status] // never changed in place
}

// New returns a handler for the client's events. It does no I/O and starts no
// goroutine. It fails only for a wrong option, with [imds.ErrInvalid].
func New(client *imds.Client, opts Options) (*Handler, error) {
	err := opts.validate()
	if client == nil {
		err = errors.New("the client is nil")
	}
	if err != nil {
		return nil, fmt.Errorf("handler: %w: %w", imds.ErrInvalid, err)
	}
	h := &Handler{client: client, options: opts.withDefaults()}
	h.status.Store(&Status{State: Unknown, Reason: errNotRunning.Error(), Err: errNotRunning})
	return h, nil
}

// Run handles events until ctx ends, through any outage of the metadata service.
//
// When ctx ends, Run reads the events once more, because the signal that ended it
// may be the interruption itself. Each due event that is still not drained for gets
// one more attempt, and drains have [Options.StopTimeout] to finish. Nothing is
// restored from then on. Run returns nil unless a due event is left undrained.
//
// Run ends early, with the error of [imds.Client.Watch], if there can be no events:
// the cloud has none ([errors.ErrUnsupported]), or the client is closed or disabled.
//
// Only one call of Run may be under way at a time.
func (h *Handler) Run(ctx context.Context) error {
	if !h.running.CompareAndSwap(false, true) {
		return fmt.Errorf("handler: %w: Run is already running", imds.ErrInvalid)
	}
	defer h.running.Store(false)
	return newLoop(ctx, h).run(ctx.Done())
}

// Status returns what the handler knows and is doing. It does no I/O and never waits.
func (h *Handler) Status() Status { return h.status.Load().clone() }
