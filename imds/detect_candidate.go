package imds

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/pace"
	"github.com/cloudmeta/cloudmeta/imds/internal/transport"
)

// A candidate is a cloud that is being probed. Its goroutine sends reports, and
// only probe's goroutine writes them to it.
type candidate struct {
	client *Client
	dial   transport.Dial

	stop func() // ends its probes; nil until they have started

	found    bool
	finished bool  // a probe has ended
	ruledOut bool  // a probe has ended with a definite no
	err      error // the service's latest failure
}

// A probeReport is a failure so far, or the end of a probe.
type probeReport struct {
	candidate *candidate
	err       error
	final     bool
}

// newCandidates returns the providers that can be probed. Excluded is why another
// cannot, if one is disabled or misconfigured: it might have been the right one.
func newCandidates(providers []Provider, o Options) (candidates []*candidate, excluded, _ error) {
	for _, p := range providers {
		if p.Secondary && o.Endpoint == "" && !p.hasEndpointOverride() {
			endpoints := linkLocalEndpoints(p)
			if len(endpoints) == 0 {
				continue
			}
			p.Endpoints = func() []string { return endpoints }
		}
		c, err := New(p, &o)
		switch {
		case err != nil && p.Err == nil && p.EndpointOverride == "":
			e := toError(err)
			e.Cloud = "" // The options are at fault, whichever cloud came first.
			return nil, nil, e
		case err != nil:
			excluded = err // One vendor's bad variable must not break the other clouds.
		case p.Err != nil:
			excluded = c.wrapError(opDetect, p.Err)
		case p.Probe != nil || p.Local.Instance != nil:
			candidates = append(candidates, &candidate{client: c})
		}
	}
	return candidates, excluded, nil
}

// linkLocalEndpoints returns the provider's endpoints that no router forwards to.
// A host name is never one of them, and is not looked up.
func linkLocalEndpoints(p Provider) []string {
	if p.Endpoints == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(p.Endpoints()), func(endpoint string) bool {
		u, err := transport.ParseEndpoint(endpoint)
		if err != nil {
			return true
		}
		addr, err := netip.ParseAddr(u.Hostname())
		return err != nil || !addr.IsLinkLocalUnicast()
	})
}

// run probes until it succeeds or ctx ends. A probe has no deadline of its own, so
// that a slow service can answer.
func (c *candidate) run(ctx context.Context, reports chan<- probeReport) {
	report := func(err error, final bool) {
		select {
		case reports <- probeReport{c, err, final}:
		case <-ctx.Done():
		}
	}
	p := c.client.provider
	s := c.client.newSources(opDetect, nil, asWork(p.Local.Instance))
	s.service.class, s.notFoundIsFailure = c.client.classes.urgent, true
	if p.Probe != nil {
		s.service.work = func(ctx context.Context, conn *Conn) (any, error) { return nil, p.Probe(ctx, conn) }
	}
	w := waiter{}.reporting(func(err error) { report(err, false) })
	for wait := time.Duration(0); pace.Sleep(ctx, wait) == nil; wait = probeAgainAfter {
		_, err := c.client.askSources(c.dial.Trace(ctx), w, s)
		if ctx.Err() != nil {
			return
		}
		if report(err, true); err == nil {
			return
		}
	}
}

func (c *candidate) record(r probeReport) {
	proves := c.client.provider.Proves
	c.found = c.found || r.err == nil || proves != nil && proves(r.err)
	c.err, c.finished = r.err, c.finished || r.final
	c.ruledOut = c.ruledOut || r.final && !c.mayRecover()
	if c.ruledOut && c.client.provider.Secondary {
		c.stop() // Asking again would use up the rate limit of the cloud that this is.
	}
}

func (c *candidate) started() bool { return c.stop != nil }

func (c *candidate) awaitsAnswer() bool { return c.started() && !c.finished }

// waitsFor reports whether an earlier candidate could still outrank c, which has
// proved itself.
func (c *candidate) waitsFor(earlier *candidate) bool {
	p := c.client.provider
	return !earlier.finished && (!p.Secondary || slices.Contains(p.Imitates, earlier.client.Cloud()))
}

// mayRecover reports whether there is a service whose failure may pass, as opposed
// to no service or another cloud's.
func (c *candidate) mayRecover() bool {
	if !c.started() || c.ruledOut || c.client.provider.Probe == nil {
		return false
	}
	e := toError(cmp.Or(c.err, ErrTimeout))
	switch status := e.Status; {
	case status == http.StatusRequestTimeout, status == http.StatusGone, status == http.StatusTooManyRequests:
		return true
	case status >= http.StatusInternalServerError:
		return status != http.StatusNotImplemented && status != http.StatusHTTPVersionNotSupported
	case status != 0:
		return errors.Is(e, io.ErrUnexpectedEOF)
	case !errors.Is(e, ErrUnavailable):
		return false
	case c.client.options.Endpoint != "", c.client.provider.hasEndpointOverride():
		return true // The user has said that there is a service.
	}
	return c.dial.Connected() || !c.dial.Pending() && !transport.IsDialError(e)
}

// gotHTTPFailure reports whether the candidate's latest failure was an answer, as
// opposed to silence or a failed connection.
func (c *candidate) gotHTTPFailure() bool { return c.err != nil && toError(c.err).Status != 0 }
