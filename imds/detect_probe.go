package imds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// probeBudget is how long the candidates get to answer. It keeps the whole of
	// detection within 2 s.
	probeBudget = 1900 * time.Millisecond
	// probeAgainAfter is the pause between a candidate's probes while Detect waits.
	// It keeps a second round out of the second in which late probes may be sent.
	probeAgainAfter = 2 * lateProbesAfter
)

// probe asks the candidates in parallel, and returns the client of the earliest in
// the list that proves itself, with the session token and address that it found.
func probe(ctx context.Context, providers []Provider, o Options) (winner *Client, _ error) {
	candidates, excluded, err := newCandidates(providers, o)
	if err != nil {
		return nil, err
	}
	var running sync.WaitGroup
	probeCtx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		running.Wait()
		for _, c := range candidates {
			if c.client == winner {
				continue
			}
			_ = c.client.Close()
			if winner != nil {
				// The service counts the other clouds' probes against its rate limit.
				winner.classes.urgent.limiter.Count(c.dial.Sent())
			}
		}
	}()
	reports := make(chan probeReport)
	start := func(c *candidate) {
		ctx, stop := context.WithCancel(probeCtx)
		c.stop = stop
		running.Go(func() { c.run(ctx, reports) })
	}

	budget, outOfTime := time.After(probeBudget), false
	var late lateGate
	for {
		for i, c := range candidates {
			if c.started() || c.client.provider.Secondary && !late.admits(candidates[:i]) {
				continue
			}
			start(c)
			if outOfTime && o.WaitForCloud && ctx.Err() == nil {
				budget, outOfTime = time.After(probeBudget), false // It has had no time yet.
			}
		}
		if i := slices.IndexFunc(candidates, func(c *candidate) bool { return c.found }); i >= 0 {
			if outOfTime || !slices.ContainsFunc(candidates[:i], candidates[i].waitsFor) {
				return candidates[i].client, nil
			}
		} else if outOfTime || !slices.ContainsFunc(candidates, (*candidate).awaitsAnswer) {
			unknown := slices.ContainsFunc(candidates, (*candidate).mayRecover)
			if !unknown || !o.WaitForCloud || ctx.Err() != nil {
				return nil, notDetected(ctx, candidates, unknown, excluded)
			}
		}
		select {
		case r := <-reports:
			r.candidate.record(r)
			late.observe(r.candidate)
		case <-late.timer:
			late.waited = true
		case <-budget:
			outOfTime = true
		case <-ctx.Done():
			outOfTime = true
		}
	}
}

// notDetected returns the error for probes that found nothing.
func notDetected(ctx context.Context, candidates []*candidate, unknown bool, excluded error) error {
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return ctx.Err()
	case excluded != nil && !unknown:
		return excluded
	}
	e := &Error{Err: ErrNotDetected, Hint: "if this is a cloud machine whose metadata service is slow or blocked, name the cloud in CLOUDMETA_PROVIDER"}
	if unknown {
		e.Err = fmt.Errorf("%w so far: %w", ErrNotDetected, ErrUnavailable)
	}
	var failures []string
	for _, c := range candidates {
		if !c.started() {
			continue
		}
		failure := c.client.wrapError("", cmp.Or(c.err, ErrTimeout))
		e.Hint = cmp.Or(c.client.endpointHint(failure), e.Hint)
		failure.Path, failure.Hint, failure.Attempts = "", "", 0
		failures = append(failures, failure.Error())
	}
	if failures != nil {
		e.Err = fmt.Errorf("%w [%s]", e.Err, strings.Join(failures, "] ["))
	}
	e.Err = joinCauses(e.Err, ctx.Err())
	return e
}
