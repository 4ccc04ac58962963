package imds

import "context"

// sources are the two calls that can answer a read: one to the metadata service, and
// one to the provider's Local source. A call with no work is absent.
type sources struct {
	service, local call
	// notFoundIsFailure makes ErrNotFound from one source a reason to ask the other.
	notFoundIsFailure bool
}

func (c *Client) newSources(op string, service, local readFunc[any]) sources {
	return sources{service: call{op: op, class: c.classes.metadata, work: service}, local: call{op: op, class: c.classes.local, work: local}}
}

// askSources makes the call to whichever source the provider has. Most have only the service.
func (c *Client) askSources(ctx context.Context, w waiter, s sources) (any, error) {
	switch {
	case s.service.work == nil && s.local.work == nil:
		return nil, c.unsupported(s.service.op)
	case s.local.work == nil:
		return c.do(ctx, w, s.service)
	case s.service.work == nil:
		return c.do(ctx, w, s.local)
	}
	return c.raceLocalAndService(ctx, w, s)
}
