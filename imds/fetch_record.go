package imds

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/breaker"
	"github.com/cloudmeta/cloudmeta/imds/internal/flight"
)

// This file records what happens to a request. The record is used by those who wait
// for it, the circuit breaker, the rate limit and the timing of later hedges.

// A tracker reports how one request is going, both to the flight's waiters and to
// the circuit breaker. It is the only place that feeds the breaker.
type tracker struct {
	conn     *Conn
	progress *flight.Tracker
	since    time.Time
}

// track starts reporting on a request. The caller must call end.
func (conn *Conn) track() tracker { return tracker{conn, conn.flight.Track(), time.Now()} }

func (t tracker) state() flight.RequestState { return t.progress.State() }

// update changes the request's state, and tells the breaker of a success or a failure.
func (t tracker) update(edit func(*flight.RequestState)) {
	r, class := t.progress.Update(edit), t.conn.class
	switch {
	case !r.AnsweredAt.IsZero():
		if class.breaker.Success() {
			t.logBreaker(slog.LevelInfo, "circuit breaker closed", nil)
		}
	case r.Paced: // Time spent behind our own rate limit says nothing about the service.
	case r.InTrouble() && class.obeysBreaker:
		e := t.conn.client.wrapError(t.conn.op, waitError(r, nil))
		failure := breaker.Failure{Since: t.since, Cause: e}
		if e.Status != 0 {
			failure.Path = e.Path
		}
		if class.breaker.Failure(t.conn.breakerKey, failure) {
			t.logBreaker(slog.LevelWarn, "circuit breaker open", e)
		}
	}
}

func (t tracker) logBreaker(level slog.Level, message string, cause error) {
	c, name := t.conn.client, "metadata"
	if t.conn.class == c.classes.credentials {
		name = "credentials"
	}
	c.log(t.conn.flight.Context(), level, message, cause, slog.String("breaker", name))
}

// end stops reporting. A request that outlasted its callers' deadlines has failed,
// but one that they cancelled has not.
func (t tracker) end(ctx context.Context) {
	if errors.Is(context.Cause(ctx), errWaitersTimedOut) {
		t.update(func(r *flight.RequestState) { r.Overdue = r.Overdue || r.Attempts > 0 })
	}
	t.progress.End()
}

// recordSent records that the request is being sent, and returns how often it has been.
func (f *fetch) recordSent(path string, at time.Time) (attempts int) {
	f.tracker.update(func(r *flight.RequestState) {
		attempts = r.Attempts + 1
		*r = flight.RequestState{Path: path, Attempts: attempts, LastSent: at, Overdue: r.Overdue, Cause: r.Cause}
	})
	return attempts
}

// recordAnswer updates what the client knows of the service after an HTTP answer: its
// latency, its rate limit, its clock, and that it works.
func (f *fetch) recordAnswer(resp *Response, err error) {
	c, class := f.conn.client, f.conn.class
	c.observeLatency(class, time.Since(resp.Sent))
	class.limiter.Answered(resp.Status == http.StatusTooManyRequests)
	if !retryable(err) {
		f.tracker.update(func(r *flight.RequestState) { r.AnsweredAt = time.Now() })
	}
	if err == nil || errors.Is(err, ErrNotFound) {
		c.budget.Earn()
		if date, ok := resp.date(); ok && class != c.classes.longPoll {
			c.clock.Observe(date, resp.Sent)
		}
	}
}
