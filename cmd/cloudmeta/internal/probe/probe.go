// Package probe repeats one request, and sums up how the service answered.
package probe

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/kit"
	"github.com/cloudmeta/cloudmeta/retry"
)

// Options changes o for a [Prober]'s client. It turns off retries, hedging and the
// circuit breakers, which would hide faults, and times each request.
func Options(o imds.Options) imds.Options {
	outer := o.Trace
	o.Retry, o.BreakAfter = retry.Policy{MaxAttempts: 1, Hedge: -1}, -1
	o.Trace = &imds.Trace{Attempt: func(ctx context.Context, a imds.Attempt) {
		if latency, ok := ctx.Value(latencyKey{}).(*atomic.Int64); ok && a.Status != 0 {
			latency.Store(int64(a.Duration))
		}
		if outer != nil && outer.Attempt != nil {
			outer.Attempt(ctx, a)
		}
	}}
	return o
}

// latencyKey is the context key under which the trace hook stores a latency.
type latencyKey struct{}

// A Sample is the outcome of one request.
type Sample struct {
	At      time.Time
	Latency time.Duration // of an answer, without the client's own pacing
	Absent  bool          // the answer was 404
	Err     error
}

// A Prober sends one request at a time.
type Prober struct {
	// Client must have been made with the options from [Options].
	Client *imds.Client
	Path   string
	// MustExist is set if every machine has a document at Path. A 404, an empty body
	// or a web page is then a failure.
	MustExist bool
	// Every is the time from one request to the next, and Limit the time for each.
	Every, Limit time.Duration
}

// Run calls each with every sample until ctx ends, or until span has passed if it
// is not zero. A request that is under way when span passes is allowed to finish.
func (p Prober) Run(ctx context.Context, span time.Duration, each func(Sample)) error {
	for start := time.Now(); ; {
		s := p.sample(ctx)
		switch kind := imds.ErrorKind(s.Err); {
		case ctx.Err() != nil && s.Err != nil:
			return nil // cut short by us, not by the service
		case kind == "invalid":
			return s.Err
		case kind == "throttled" && kit.Status(s.Err) == 0: // the client's rate limit kept it from being sent
		default:
			each(s)
		}
		next := s.At.Add(p.Every)
		if span > 0 && max(next.Sub(start), time.Since(start)) >= span {
			return nil
		}
		select {
		case <-time.After(time.Until(next)):
		case <-ctx.Done():
			return nil
		}
	}
}

func (p Prober) sample(ctx context.Context) Sample {
	var latency atomic.Int64
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, latencyKey{}, &latency), p.Limit)
	defer cancel()
	s := Sample{At: time.Now()}
	body, err := p.Client.Get(ctx, p.Path)
	s.Latency, s.Err = time.Duration(latency.Load()), err
	body = bytes.TrimSpace(body)
	switch {
	case !p.MustExist && errors.Is(err, imds.ErrNotFound):
		s.Absent, s.Err = true, nil // an event path gives 404 while it is idle
	case p.MustExist && err == nil && (len(body) == 0 || body[0] == '<'):
		s.Err = &imds.Error{Status: http.StatusOK, Err: fmt.Errorf("%w: an empty body or a web page", imds.ErrMalformed)}
	}
	return s
}
