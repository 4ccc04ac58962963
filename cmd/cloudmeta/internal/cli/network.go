package cli

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/imds"
)

func (a *app) networkCommand() *cobra.Command {
	var only string // the field that was asked for, if one was
	cmd := &cobra.Command{
		Use:   "network [FIELD]",
		Short: "Print the machine's IP addresses",
		Long: `Print the machine's IP addresses, in the cloud's own order. If only some can be
read, they are printed and the command fails.

The fields private_ipv4, public_ipv4 and ipv6 each give the first address of
that kind, and exit 3 if the machine has none. With -o env, print all three as
assignments for sh or a systemd EnvironmentFile. A field and -o env print
nothing unless the whole list could be read.`,
		Example: `  cloudmeta network
  ip=$(cloudmeta network private_ipv4)
  vars=$(cloudmeta network -o env) && eval "$vars"`,
		RunE: a.runWithClient(commandSpec{format: formatEnv}, func(ctx context.Context, c *imds.Client, _ []string) error {
			network, err := c.Network(ctx)
			// A partial list cannot tell which address comes first, or that there is none.
			if err != nil && (len(network.Addresses) == 0 || only != "" || a.output == formatEnv) {
				return err
			}
			fields := networkFields(network, a.clouds.Provider(c.Cloud()).About)
			switch {
			case only != "":
				f := fieldNamed(fields, only)
				if f.value == "" {
					return absentUnlessStale(c.Cloud(), only, network.Freshness)
				}
				a.printField(f, field{"stale", network.Stale})
			case a.wantsJSON():
				a.printJSON(newNetworkJSON(network, err))
			case a.output == formatEnv:
				a.printEnv(append(fields, field{"network_stale", network.Stale}))
			default:
				a.printAddresses(network.Addresses)
			}
			a.noteStale(network.Freshness)
			return a.failIfPartial(err)
		}),
	}
	takeField(cmd, fieldNames(networkFields(imds.Network{}, imds.About{})), &only)
	return cmd
}

// networkFields picks the first address of each kind.
//
// Address.Public alone cannot tell the kinds apart, because some clouds put a public
// address on the interface itself, beside one that is only for their own routing.
// The addresses' Kubernetes types do, where the provider gives them.
func networkFields(n imds.Network, about imds.About) []field {
	hasType := func(a imds.Address, kind imds.NodeAddressType) bool {
		return slices.Contains(n.Kubernetes, imds.NodeAddress{Type: kind, Address: a.IP.String()})
	}
	var private, public, unmarked, ipv6 string
	for _, a := range n.Addresses {
		switch {
		case !a.IP.Is4():
			if !a.IP.IsLinkLocalUnicast() {
				ipv6 = cmp.Or(ipv6, a.IP.String())
			}
		case a.Public || hasType(a, imds.NodeExternalIP):
			public = cmp.Or(public, a.IP.String())
		case about.UnmarkedPublicIPs && isRoutable(a.IP):
			unmarked = cmp.Or(unmarked, a.IP.String())
		case len(n.Kubernetes) == 0 || hasType(a, imds.NodeInternalIP):
			private = cmp.Or(private, a.IP.String())
		}
	}
	return []field{{"private_ipv4", private}, {"public_ipv4", cmp.Or(public, unmarked)}, {"ipv6", ipv6}}
}

// isRoutable reports whether the internet could reach an IPv4 address.
func isRoutable(ip netip.Addr) bool {
	carrierNAT := netip.MustParsePrefix("100.64.0.0/10")
	return ip.IsGlobalUnicast() && !ip.IsPrivate() && !carrierNAT.Contains(ip)
}

func (a *app) printAddresses(addresses []imds.Address) {
	rows := [][]string{{"ADDRESS", "KIND", "INTERFACE", "MAC"}}
	for _, address := range addresses {
		kind := "private"
		if address.Public {
			kind = "public"
		} else if address.Primary {
			kind = "primary"
		}
		rows = append(rows, []string{address.IP.String(), kind, strconv.Itoa(address.Interface), cmp.Or(address.MAC, "-")})
	}
	a.printTable(rows)
}

type networkJSON struct {
	Addresses []addressJSON `json:"addresses"`
	Stale     bool          `json:"stale"`
	errorJSON
}

type addressJSON struct {
	IP        netip.Addr `json:"ip"`
	Public    bool       `json:"public"`
	Primary   bool       `json:"primary"`
	Interface int        `json:"interface"`
	MAC       string     `json:"mac,omitempty"`
}

func newNetworkJSON(n imds.Network, err error) networkJSON {
	out := networkJSON{[]addressJSON{}, n.Stale, errorJSON{failure.Of(err)}}
	for _, a := range n.Addresses {
		out.Addresses = append(out.Addresses, addressJSON{a.IP, a.Public, a.Primary, a.Interface, a.MAC})
	}
	return out
}
