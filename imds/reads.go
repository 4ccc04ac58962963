package imds

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync/atomic"
)

// Instance returns the machine's identity. It is cached for five minutes. If a
// refresh fails or takes over a second, the last good value is returned, marked
// stale, with a nil error.
func (c *Client) Instance(ctx context.Context) (Instance, error) {
	if e := c.instance.Fresh(); e != nil && c.canServeCached(ctx) {
		return e.Value, nil
	}
	return cachedRead[Instance]{
		op: "instance", cell: &c.instance, lifetime: c.options.Cache.Instance, immutable: true,
		freshness: func(in *Instance) *Freshness { return &in.Freshness },
		service:   c.instanceFrom(c.provider.Source), local: c.instanceFrom(c.provider.Local),
	}.get(ctx, c)
}

func (c *Client) instanceFrom(s Source) func(context.Context, *Conn) (Instance, error) {
	return withCheck(s.Instance, func(in Instance) (Instance, error) {
		in.Cloud = c.provider.Cloud
		if in.ID == "" {
			return in, fmt.Errorf("%w: the instance has no ID", ErrMalformed)
		}
		if old := c.instance.Load(); old != nil && in.lostRequiredFields(old.Value) {
			return in, fmt.Errorf("%w: a partial answer, without the region, account or provider ID", ErrMalformed)
		}
		return in, nil
	})
}

// lostRequiredFields reports whether in lacks a field that it had, and that a
// machine cannot lose.
func (in Instance) lostRequiredFields(old Instance) bool {
	lost := func(now, before string) bool { return now == "" && before != "" }
	return in.ID == old.ID &&
		(lost(in.Region, old.Region) || lost(in.Account, old.Account) || lost(in.Kubernetes.ProviderID, old.Kubernetes.ProviderID))
}

// withCheck passes the result of a provider's function, which may be nil, through check.
func withCheck[T, U any](read func(context.Context, *Conn) (T, error), check func(T) (U, error)) func(context.Context, *Conn) (U, error) {
	if read == nil {
		return nil
	}
	return func(ctx context.Context, conn *Conn) (checked U, _ error) {
		value, err := read(ctx, conn)
		if err != nil {
			return checked, err
		}
		return check(value)
	}
}

// Network returns the machine's addresses. They are cached for a minute, and
// served stale during a failure, as in [Client.Instance]. With no earlier value to fall
// back on, it returns the addresses that it did learn together with the error.
// A list that a failure has shortened never comes with a nil error.
func (c *Client) Network(ctx context.Context) (Network, error) {
	network, err := cachedRead[Network]{
		op: "network", cell: &c.network, lifetime: c.options.Cache.Network,
		freshness: func(n *Network) *Freshness { return &n.Freshness },
		service:   withProof(c, networkFrom(c.provider.Source), isNotFound), local: networkFrom(c.provider.Local),
	}.get(ctx, c)
	return network.clone(), err
}

func networkFrom(s Source) func(context.Context, *Conn) (Network, error) {
	if s.Network == nil {
		return nil
	}
	return func(ctx context.Context, conn *Conn) (Network, error) {
		var latest atomic.Pointer[Network] // A provider may report from several goroutines.
		err := s.Network(ctx, conn, func(n Network) {
			n = n.clone()
			normalize(n.Addresses)
			latest.Store(&n)
			conn.flight.SetPartial(Network{Addresses: n.Addresses})
		})
		n := orZero(latest.Load())
		switch {
		case err != nil:
		case len(n.Addresses) == 0:
			err = fmt.Errorf("%w: the provider reported no address", ErrMalformed)
		case slices.ContainsFunc(n.Addresses, func(a Address) bool { return a.Interface >= MaxInterfaces }):
			err = overLimit(MaxInterfaces, "interfaces")
		}
		return n, err
	}
}

func (n Network) clone() Network {
	n.Addresses, n.Kubernetes = slices.Clone(n.Addresses), slices.Clone(n.Kubernetes)
	return n
}

// normalize sets Primary, and writes each MAC address in one way.
func normalize(addresses []Address) {
	type family struct {
		iface int
		is4   bool
	}
	seen := make(map[family]bool)
	for i, a := range addresses {
		f := family{a.Interface, a.IP.Is4()}
		addresses[i].Primary = !a.Public && !seen[f]
		seen[f] = seen[f] || !a.Public
		mac, _ := net.ParseMAC(a.MAC) // One that cannot be read is unknown.
		addresses[i].MAC = mac.String()
	}
}

// Tags returns the machine's tags: on GCP its custom metadata, and on OpenStack
// its properties. They are cached for a minute, and served stale during a
// failure, as in [Client.Instance]. If the cloud hides them, the error is [ErrNotFound].
func (c *Client) Tags(ctx context.Context) (Tags, error) {
	tags, err := cachedRead[Tags]{
		op: "tags", cell: &c.tags, lifetime: c.options.Cache.Tags, optional: true,
		freshness: func(t *Tags) *Freshness { return &t.Freshness },
		service:   withProof(c, withCheck(c.provider.Tags, checkTags), isNotFound), local: withCheck(c.provider.Local.Tags, checkTags),
	}.get(ctx, c)
	tags.Values = maps.Clone(tags.Values)
	return tags, err
}

func checkTags(values map[string]string) (Tags, error) {
	if len(values) > MaxTags {
		return Tags{}, overLimit(MaxTags, "tags")
	}
	if values == nil {
		values = map[string]string{}
	}
	return Tags{Values: values}, nil
}

// UserData returns the data given to the machine at launch, which may be
// compressed. It is not cached. If there is none, the error is [ErrNotFound].
func (c *Client) UserData(ctx context.Context) ([]byte, error) {
	check := func(data []byte) ([]byte, error) {
		if len(data) == 0 {
			return nil, fmt.Errorf("%w: the user data is empty", ErrNotFound)
		}
		return data, nil
	}
	return readImmutable(ctx, c, "user_data", withProof(c, withCheck(c.provider.UserData, check), isNotFound), withCheck(c.provider.Local.UserData, check))
}

// SSHKeys returns the machine's public keys, each as a valid line for an
// authorized_keys file. They are not cached. Having none is not an error. Invalid
// keys are left out, and if no other key remains the error is [ErrMalformed].
func (c *Client) SSHKeys(ctx context.Context) ([]string, error) {
	service := withCheck(c.provider.SSHKeys, checkSSHKeys)
	service = withProof(c, service, func(keys []string, err error) bool { return err == nil && len(keys) == 0 || isNotFound(keys, err) })
	return readImmutable(ctx, c, "ssh_keys", service, withCheck(c.provider.Local.SSHKeys, checkSSHKeys))
}

// readImmutable is for an uncached value that either source can give.
func readImmutable[E any](ctx context.Context, c *Client, op string, service, local func(context.Context, *Conn) ([]E, error)) ([]E, error) {
	return traced(ctx, c, op, func(ctx context.Context) ([]E, error) {
		value, err := typed[[]E](c.localOrService(ctx, c.newWaiter(ctx), c.newSources(op, asWork(service), asWork(local))))
		return slices.Clone(value), err
	})
}

// Attest returns the machine's identity, signed by the cloud. It is byte-exact
// and never cached.
func (c *Client) Attest(ctx context.Context, opts *AttestOptions) (Attestation, error) {
	const op = "attest"
	o := orZero(opts)
	return traced(ctx, c, op, func(ctx context.Context) (Attestation, error) {
		if c.provider.Attest == nil {
			return Attestation{}, c.unsupported(op)
		}
		attest := func(ctx context.Context, conn *Conn) (Attestation, error) { return c.provider.Attest(ctx, conn, o) }
		a, err := typed[Attestation](c.do(ctx, c.newWaiter(ctx), call{
			op: op, arg: fmt.Sprintf("%q", o), class: c.classes.metadata, work: asWork(withProof(c, attest, isNotFound)),
		}))
		a.Document = slices.Clone(a.Document)
		return a, err
	})
}

// Get returns the exact bytes at a path from the service's root, such as
// "/latest/meta-data/ami-id". It is not cached, and any body that comes with a
// status of success is returned. If the service fails, and the machine has its own
// copy of a file that never changes, as on a config drive, that copy is returned.
//
// The path is plain text: it cannot change the host or add a query, so "?" and
// "%" are part of a key's name. The provider adds what its service requires.
func (c *Client) Get(ctx context.Context, path string) ([]byte, error) {
	const op = "get"
	return traced(ctx, c, op, func(ctx context.Context) ([]byte, error) {
		if c.provider.Get == nil {
			return nil, c.unsupported(op)
		}
		path := "/" + strings.TrimPrefix(path, "/")
		body, err := c.getOrLocalCopy(ctx, op, path)
		if err == nil {
			return slices.Clone(body), nil
		}
		e := toError(err)
		if strings.Contains(path, "?") && (errors.Is(e, ErrNotFound) || errors.Is(e, ErrDenied)) {
			e.Hint = `a "?" is sent as part of the path; leave the query out`
		}
		return nil, e
	})
}
