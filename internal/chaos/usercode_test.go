package chaos

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

// userCode describes a logger, and perhaps hooks, that break during a schedule.
type userCode struct {
	used   bool
	panics bool // otherwise it stalls, as on a full pipe
	level  slog.Level
	hooks  bool
}

// wait is how long the client may wait for it: a moment for the logger, and another
// for the hooks. That never counts against a context.
func (u userCode) wait() time.Duration {
	const moment = 50 * time.Millisecond
	switch {
	case !u.used || u.panics:
		return 0
	case u.hooks:
		return 2 * moment
	}
	return moment
}

func (u userCode) String() string {
	how, what := "stalled", "logger"
	if u.panics {
		how = "panicking"
	}
	if u.hooks {
		what += " and hooks"
	}
	return fmt.Sprint(how, " ", what, " at ", u.level)
}

// brokenCode is that logger and those hooks.
type brokenCode struct {
	userCode
	broken atomic.Pointer[chan struct{}] // nil while it works; closed to end a stall
}

func (u userCode) install(opts *imds.Options) *brokenCode {
	b := &brokenCode{userCode: u}
	if u.used {
		opts.Logger = slog.New(b)
	}
	if u.hooks {
		opts.Retry.OnRetry = func(error, time.Duration) { b.run() }
		opts.Trace = &imds.Trace{
			Attempt: func(context.Context, imds.Attempt) { b.run() },
			Refresh: func(context.Context, imds.Refresh) { b.run() },
		}
	}
	return b
}

func (b *brokenCode) run() {
	switch mended := b.broken.Load(); {
	case mended == nil:
	case b.panics:
		panic("the user's code is broken")
	default:
		<-*mended
	}
}

func (b *brokenCode) fail() {
	mended := make(chan struct{})
	b.broken.CompareAndSwap(nil, &mended)
}

// mend is called before goroutines are counted, since no client can end one that
// is stuck in the user's code.
func (b *brokenCode) mend() {
	if mended := b.broken.Swap(nil); mended != nil {
		close(*mended)
	}
}

func (b *brokenCode) Enabled(_ context.Context, level slog.Level) bool { return level >= b.level }
func (b *brokenCode) WithAttrs([]slog.Attr) slog.Handler               { return b }
func (b *brokenCode) WithGroup(string) slog.Handler                    { return b }

func (b *brokenCode) Handle(context.Context, slog.Record) error {
	b.run()
	return nil
}
