package cloudmeta

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/cloudmeta/cloudmeta/handler"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/internal/background"
)

// NotifyOptions configure [NotifyContext]. A nil pointer, or a zero field, is the default.
type NotifyOptions struct {
	// Kinds are the kinds of event to stop for. The default is the disruptive ones.
	Kinds []imds.EventKind
	// Lead is how long before an event to stop. The default is 10 minutes.
	Lead time.Duration
	// Client configures detection and the client. Its Logger also gets the warning
	// that events cannot be read, which otherwise goes to [slog.Default].
	Client imds.Options
}

// An Interruption is the [context.Cause] of a context that [NotifyContext] has
// cancelled for an event. It matches [context.Canceled].
type Interruption struct {
	handler.Notice
}

func (i *Interruption) Error() string {
	return fmt.Sprintf("interrupted by the cloud: %s event %s, deadline %s", i.Kind, i.ID, i.Deadline.UTC().Format(time.RFC3339))
}

// Unwrap returns [context.Canceled], since some packages return a context's cause
// in place of its error.
func (i *Interruption) Unwrap() error { return context.Canceled }

// NotifyContext returns a copy of parent that is cancelled when the cloud is about
// to interrupt this machine, as os/signal's function of that name does for a signal.
// Its [context.Cause] is then an [*Interruption].
//
// It returns at once, and detects the cloud in the background, through any outage.
// On a cloud without events it does nothing. Where there is no cloud, it does nothing
// but look again every minute, or at first more often if something answers its probes.
// If events should be there and cannot be read, as in some pods, or if an option is
// wrong, it logs a warning and the context lives on.
//
// Calling stop cancels the context, and waits for the background work to end.
func NotifyContext(parent context.Context, opts *NotifyOptions) (ctx context.Context, stop context.CancelFunc) {
	var o NotifyOptions
	if opts != nil {
		o = *opts
	}
	ctx, cancel := context.WithCancelCause(parent)
	watch := background.Watch{
		Connect: Detect,
		Client:  o.Client,
		Options: handler.Options{Kinds: o.Kinds, Lead: o.Lead, Drain: func(_ context.Context, n handler.Notice) error {
			cancel(&Interruption{n})
			return nil
		}},
		Warn: func(err error) {
			cmp.Or(o.Client.Logger, slog.Default()).Warn("cloudmeta: an interruption may come without notice", "err", err)
		},
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		watch.Run(ctx)
	}()
	return ctx, func() {
		cancel(nil)
		<-done
	}
}
