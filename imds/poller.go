package imds

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/pace"
)

const opWatch = "watch"

// A poller keeps one feed current while anyone watches it.
type poller struct {
	since   time.Time
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// startPoller is called with eventsMu held.
func (c *Client) startPoller(f *feed) {
	ctx, cancel := context.WithCancel(context.Background())
	p := &poller{since: time.Now(), cancel: cancel}
	f.poller, f.heard, f.err = p, false, nil
	start := func(loop func(context.Context, *feed)) {
		p.running.Add(1)
		started := c.group.Go(func(client context.Context) {
			defer p.running.Done()
			defer context.AfterFunc(client, cancel)()
			loop(ctx, f)
		})
		if !started {
			p.running.Done()
		}
	}
	start(c.pollLoop)
	if f.Wait != nil {
		start(c.longPollLoop)
	}
}

func (c *Client) pollLoop(ctx context.Context, f *feed) {
	for {
		start, interval := time.Now(), f.Interval
		if failed := c.poll(ctx, f); failed {
			interval = min(interval, time.Second) // a blind feed does not wait for its usual turn
		}
		if pace.Sleep(ctx, max(interval-time.Since(start), interval/10)) != nil {
			return
		}
	}
}

// poll has no deadline. Its oldest request lives for as long as the service
// takes, as Azure's first needs, while newer ones notice a recovery. Watchers
// are told that it is overdue, and it carries on.
func (c *Client) poll(ctx context.Context, f *feed) (failed bool) {
	// These three are guarded by eventsMu.
	var timer *time.Timer
	cause, ended := c.fail(opWatch, ErrTimeout), false
	start := time.Now()
	// report makes the feed blind if the poll has failed for good, or if no read,
	// whether this one or another, has worked for too long.
	report := func(latest *Error, failed bool) {
		c.eventsMu.Lock()
		cause = cmp.Or(latest, cause)
		left := c.blindAfter - min(time.Since(start), time.Since(f.lastGood))
		if left > 0 && !ended {
			timer.Reset(left)
		}
		blind := (failed || left <= 0) && !ended && ctx.Err() == nil
		news, why := blind && f.err == nil, cause
		if blind {
			f.err = cause
		}
		if news {
			f.wakeWatchers()
		}
		c.eventsMu.Unlock()
		if news {
			c.log(ctx, slog.LevelWarn, "event feed blind", why, slog.String("feed", f.Name))
		}
	}
	c.eventsMu.Lock()
	timer = time.AfterFunc(c.blindAfter, func() { report(nil, false) })
	c.eventsMu.Unlock()

	cl := c.pollCall(opWatch, f)
	cl.onTrouble = func(e *Error) { report(e, false) }
	_, err := c.do(ctx, time.Time{}, cl)
	if err != nil && !errors.Is(err, ErrClosed) {
		report(asError(err), true)
	}
	c.eventsMu.Lock()
	defer c.eventsMu.Unlock()
	ended = true
	timer.Stop()
	return err != nil
}

// longPollLoop only makes news come sooner. The plain polls beside it judge
// whether the feed is blind, since a dead long poll looks like a quiet one.
func (c *Client) longPollLoop(ctx context.Context, f *feed) {
	const firstPause = 250 * time.Millisecond
	version, pause := "", firstPause
	var revision uint64 // the feed's, when version was read
	for {
		start, before := time.Now(), c.revision(f)
		if before != revision {
			version = "" // the feed may change back to it, which the server would take for no change
		}
		known := version
		next, err := typed[string](c.do(ctx, time.Time{}, call{
			op: opWatch, arg: f.Name, lane: &c.lanes.longPoll,
			work: func(ctx context.Context, conn *Conn) (any, error) {
				events, next, err := f.Wait(ctx, conn, known)
				_, overtaken, err := c.apply(ctx, f, reading{before, events, err})
				if overtaken {
					next = known // so that the next one answers at once
				}
				return next, err
			},
		}))
		if err == nil {
			version, revision = next, c.revision(f)
		}

		// A server that does not wait, or fails at once, must not make this spin.
		var wait time.Duration
		switch elapsed := time.Since(start); {
		case err == nil && version != "" && (known == "" || c.revision(f) != before):
			wait = firstPause/10 - elapsed
		case elapsed >= time.Second:
			pause = firstPause
		default:
			wait, pause = pause-elapsed, min(2*pause, max(f.Interval, firstPause))
		}
		if pace.Sleep(ctx, wait) != nil {
			return
		}
	}
}
