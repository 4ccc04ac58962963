package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/cloudmeta/cloudmeta/imds"
)

const macsPath = metaData + "network/interfaces/macs/"

type nic struct {
	mac                string
	card, device       int
	vanished           bool
	ipv4, ipv6, public []netip.Addr
}

// A walk reads the interface tree, which takes several requests for each.
type walk struct {
	conn  *imds.Conn
	found func(imds.Network)

	mu   sync.Mutex
	nics []*nic
}

func network(ctx context.Context, conn *imds.Conn, found func(imds.Network)) error {
	macs, err := imds.Fetch(ctx, conn, imds.Request{Path: macsPath}, parseMACs)
	if err != nil {
		return err
	}
	if len(macs) > imds.MaxInterfaces {
		return fmt.Errorf("%w: over the limit of %d interfaces", imds.ErrMalformed, imds.MaxInterfaces)
	}
	w := &walk{conn: conn, found: found}
	for _, mac := range macs {
		w.nics = append(w.nics, &nic{mac: mac, device: math.MaxInt}) // last, until its place is known
	}

	// One failure does not stop the rest: what they learn is still of use.
	var group errgroup.Group
	group.SetLimit(2 * sideBySide)
	var privateDNS, publicDNS string
	for key, value := range map[string]*string{"local-hostname": &privateDNS, "public-hostname": &publicDNS} {
		group.Go(func() (err error) {
			*value, err = optional(ctx, conn, imds.Request{Path: metaData + key, AllowEmpty: true}, (*imds.Response).Text)
			return err
		})
	}
	for _, n := range w.nics {
		dir := macsPath + n.mac + "/"
		group.Go(func() error {
			return readLeaf(ctx, w, dir+"device-number", parseIndex, func(index *int) {
				if n.vanished = index == nil; !n.vanished {
					n.device = *index
				}
			})
		})
		group.Go(func() error {
			return readLeaf(ctx, w, dir+"network-card", parseIndex, func(index *int) { n.card = *cmp.Or(index, new(int)) })
		})
		for leaf, list := range map[string]*[]netip.Addr{"local-ipv4s": &n.ipv4, "ipv6s": &n.ipv6, "public-ipv4s": &n.public} {
			group.Go(func() error {
				return readLeaf(ctx, w, dir+leaf, parseAddresses, func(ips []netip.Addr) { *list = ips })
			})
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}

	addresses := w.addresses()
	if !slices.ContainsFunc(addresses, func(a imds.Address) bool { return !a.Public }) {
		return &imds.Error{Path: macsPath, Err: fmt.Errorf("%w: no interface has a private address", imds.ErrMalformed)}
	}
	found(imds.Network{Addresses: addresses, Kubernetes: nodeAddresses(addresses, privateDNS, publicDNS)})
	return nil
}

// readLeaf passes keep the zero value if the leaf is absent.
func readLeaf[T any](ctx context.Context, w *walk, path string, parse func(*imds.Response) (T, error), keep func(T)) error {
	value, err := optional(ctx, w.conn, imds.Request{Path: path}, parse)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	keep(value)
	w.found(imds.Network{Addresses: w.addresses()})
	return nil
}

func (w *walk) addresses() []imds.Address {
	nics := slices.DeleteFunc(slices.Clone(w.nics), func(n *nic) bool { return n.vanished })
	slices.SortStableFunc(nics, func(a, b *nic) int { return cmp.Or(cmp.Compare(a.card, b.card), cmp.Compare(a.device, b.device)) })
	var addresses []imds.Address
	for i, n := range nics {
		for list, ips := range [...][]netip.Addr{n.ipv4, n.ipv6, n.public} {
			for _, ip := range ips {
				addresses = append(addresses, imds.Address{IP: ip, Public: list == 2, Interface: i, MAC: n.mac})
			}
		}
	}
	return addresses
}

func nodeAddresses(addresses []imds.Address, privateDNS, publicDNS string) []imds.NodeAddress {
	var ipv4, external, names, ipv6 []imds.NodeAddress
	lastWithIPv6 := -1
	for _, a := range addresses {
		switch {
		case a.Public && a.Interface == 0 && external == nil:
			external = append(external, imds.NodeAddress{Type: imds.NodeExternalIP, Address: a.IP.String()})
		case a.Public:
		case a.IP.Is4():
			ipv4 = append(ipv4, imds.NodeAddress{Type: imds.NodeInternalIP, Address: a.IP.String()})
		case a.Interface != lastWithIPv6:
			ipv6, lastWithIPv6 = append(ipv6, imds.NodeAddress{Type: imds.NodeInternalIP, Address: a.IP.String()}), a.Interface
		}
	}
	for i, name := range strings.Fields(privateDNS) {
		names = append(names, imds.NodeAddress{Type: imds.NodeInternalDNS, Address: name})
		if i == 0 {
			names = append(names, imds.NodeAddress{Type: imds.NodeHostname, Address: name})
		}
	}
	if publicDNS != "" {
		names = append(names, imds.NodeAddress{Type: imds.NodeExternalDNS, Address: publicDNS})
	}
	return slices.Concat(ipv4, external, names, ipv6)
}

func parseMACs(r *imds.Response) ([]string, error) {
	lines, err := listing(r)
	for i, line := range lines {
		mac, err := net.ParseMAC(strings.TrimSuffix(line, "/"))
		if err != nil {
			return nil, errors.New("not a list of MAC addresses")
		}
		lines[i] = mac.String()
	}
	return lines, err
}

func parseIndex(r *imds.Response) (*int, error) {
	index, err := strconv.Atoi(strings.TrimSpace(string(r.Body)))
	if err != nil || index < 0 {
		return nil, errors.New("not an index")
	}
	return &index, nil
}

func parseAddresses(r *imds.Response) ([]netip.Addr, error) {
	lines, err := listing(r)
	var ips []netip.Addr
	for _, line := range lines {
		ip, err := netip.ParseAddr(line)
		if err != nil {
			return nil, errors.New("not a list of IP addresses")
		}
		ips = append(ips, ip)
	}
	return ips, err
}
