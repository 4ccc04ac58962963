package imds

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/cloudmeta/cloudmeta/imds/internal/flight"
)

// Instance returns the machine's identity. It is cached for five minutes. If a
// refresh fails or takes over a second, the last good value is returned, marked
// stale, with a nil error.
func (c *Client) Instance(ctx context.Context) (Instance, error) {
	if h := c.instance.fresh(); h != nil && c.direct(ctx) {
		return h.value, nil
	}
	return c.tracedInstance(ctx)
}

func (c *Client) tracedInstance(ctx context.Context) (Instance, error) {
	read := func(s Source) func(context.Context, *Conn) (Instance, error) {
		if s.Instance == nil {
			return nil
		}
		return func(ctx context.Context, conn *Conn) (Instance, error) {
			instance, err := s.Instance(ctx, conn)
			if err == nil && instance.ID == "" {
				err = fmt.Errorf("%w: the instance has no ID", ErrMalformed)
			}
			if old := c.instance.held.Load(); err == nil && old != nil && instance.lacksWhatItHad(old.value) {
				err = fmt.Errorf("%w: a partial answer, without the region, account or provider ID", ErrMalformed)
			}
			instance.Cloud = c.provider.Cloud
			return instance, err
		}
	}
	return cachedRead[Instance, *Instance]{
		op: "instance", cell: &c.instance, lifetime: c.lifetimes.Instance, fixed: true,
		service: read(c.provider.Source), local: read(c.provider.Local),
	}.get(ctx, c)
}

// lacksWhatItHad looks at the fields that a machine cannot lose.
func (in Instance) lacksWhatItHad(old Instance) bool {
	lost := func(now, before string) bool { return now == "" && before != "" }
	return in.ID == old.ID &&
		(lost(in.Region, old.Region) || lost(in.Account, old.Account) || lost(in.Kubernetes.ProviderID, old.Kubernetes.ProviderID))
}

// Network returns the machine's addresses. They are cached for a minute, and
// outlast a failure as [Client.Instance] does. With no earlier value to fall
// back on, it returns the addresses that it did learn together with the error.
// A list that a failure has shortened never comes with a nil error.
func (c *Client) Network(ctx context.Context) (Network, error) {
	read := func(s Source) func(context.Context, *Conn) (Network, error) {
		if s.Network == nil {
			return nil
		}
		return func(ctx context.Context, conn *Conn) (Network, error) {
			var latest Network
			err := s.Network(ctx, conn, func(n Network) {
				n = n.clone()
				normalize(n.Addresses)
				conn.flight.Record(func(p *flight.Progress) { latest, p.Partial = n, Network{Addresses: n.Addresses} })
			})
			if err == nil && slices.ContainsFunc(latest.Addresses, func(a Address) bool { return a.Interface >= MaxInterfaces }) {
				err = overLimit(MaxInterfaces, "interfaces")
			}
			return latest, err
		}
	}
	network, err := cachedRead[Network, *Network]{
		op: "network", cell: &c.network, lifetime: c.lifetimes.Network,
		service: read(c.provider.Source), local: read(c.provider.Local),
	}.get(ctx, c)
	return network.clone(), err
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
		if i > 0 && a.MAC == addresses[i-1].MAC {
			continue
		}
		mac, _ := net.ParseMAC(a.MAC) // one that cannot be read is unknown
		addresses[i].MAC = mac.String()
	}
}

// Tags returns the machine's tags: on GCP its custom metadata, and on OpenStack
// its properties. They are cached for a minute, and outlast a failure as
// [Client.Instance] does. If the cloud hides them, the error is [ErrNotFound].
func (c *Client) Tags(ctx context.Context) (Tags, error) {
	read := func(s Source) func(context.Context, *Conn) (Tags, error) {
		if s.Tags == nil {
			return nil
		}
		return func(ctx context.Context, conn *Conn) (Tags, error) {
			values, err := s.Tags(ctx, conn)
			if err == nil && len(values) > MaxTags {
				err = overLimit(MaxTags, "tags")
			}
			if values == nil {
				values = map[string]string{}
			}
			return Tags{Values: values}, err
		}
	}
	tags, err := cachedRead[Tags, *Tags]{
		op: "tags", cell: &c.tags, lifetime: c.lifetimes.Tags, optional: true,
		service: read(c.provider.Source), local: read(c.provider.Local),
	}.get(ctx, c)
	tags.Values = maps.Clone(tags.Values)
	return tags, err
}

// UserData returns the data given to the machine at launch, which may be
// compressed. It is not cached. If there is none, the error is [ErrNotFound].
func (c *Client) UserData(ctx context.Context) ([]byte, error) {
	read := func(s Source) func(context.Context, *Conn) ([]byte, error) {
		if s.UserData == nil {
			return nil
		}
		return func(ctx context.Context, conn *Conn) ([]byte, error) {
			data, err := s.UserData(ctx, conn)
			if err == nil && len(data) == 0 {
				err = fmt.Errorf("%w: the user data is empty", ErrNotFound)
			}
			return data, err
		}
	}
	return readFixed(ctx, c, "user_data", read(c.provider.Source), read(c.provider.Local))
}

// SSHKeys returns the machine's public keys, each as a line for an
// authorized_keys file. They are not cached. Having none is not an error.
func (c *Client) SSHKeys(ctx context.Context) ([]string, error) {
	texts, err := readFixed(ctx, c, "ssh_keys", c.provider.SSHKeys, c.provider.Local.SSHKeys)
	var keys []string
	seen := map[string]bool{"": true}
	for line := range strings.Lines(strings.Join(texts, "\n")) {
		if line = strings.TrimSpace(line); !seen[line] {
			keys, seen[line] = append(keys, line), true
		}
	}
	return keys, err
}

func readFixed[E any](ctx context.Context, c *Client, op string, service, local func(context.Context, *Conn) ([]E, error)) ([]E, error) {
	return traced(ctx, c, op, func(ctx context.Context) ([]E, error) {
		if service == nil && local == nil {
			return nil, c.unsupported(op)
		}
		value, err := typed[[]E](c.either(ctx, c.deadline(ctx),
			call{op: op, lane: &c.lanes.local, work: untyped(local)},
			call{op: op, lane: &c.lanes.metadata, work: untyped(service)}))
		return slices.Clone(value), err
	})
}

// untyped makes a call's work of a read, and drops any value beside an error.
func untyped[T any](read func(context.Context, *Conn) (T, error)) func(context.Context, *Conn) (any, error) {
	if read == nil {
		return nil
	}
	return func(ctx context.Context, conn *Conn) (any, error) {
		value, err := read(ctx, conn)
		if err != nil {
			return nil, err
		}
		return value, nil
	}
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
		a, err := do[Attestation](ctx, c, call{
			op: op, arg: fmt.Sprintf("%q", o), lane: &c.lanes.metadata,
			work: untyped(func(ctx context.Context, conn *Conn) (Attestation, error) { return c.provider.Attest(ctx, conn, o) }),
		})
		a.Document = slices.Clone(a.Document)
		return a, err
	})
}

// Get returns the exact bytes at a path from the service's root, such as
// "/latest/meta-data/ami-id". It is not cached, and any body that comes with a
// status of success is returned.
//
// The path is plain text: it cannot change the host or add a query, so "?" and
// "%" are part of a key's name. The provider adds what its service requires.
func (c *Client) Get(ctx context.Context, path string) ([]byte, error) {
	const op = "get"
	return traced(ctx, c, op, func(ctx context.Context) ([]byte, error) {
		if c.provider.Get == nil {
			return nil, c.unsupported(op)
		}
		path := rooted(path)
		body, err := do[[]byte](ctx, c, call{op: op, arg: path, lane: &c.lanes.metadata, work: func(ctx context.Context, conn *Conn) (any, error) {
			return c.provider.Get(ctx, conn, path)
		}})
		if err == nil {
			return slices.Clone(body), nil
		}
		e := asError(err)
		if strings.Contains(path, "?") && (errors.Is(e, ErrNotFound) || errors.Is(e, ErrDenied)) {
			e.Hint = `a "?" is sent as part of the path; leave the query out`
		}
		return nil, e
	})
}

func rooted(path string) string {
	if strings.HasPrefix(path, "/") {
		return path
	}
	return "/" + path
}
