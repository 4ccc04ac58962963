package differential

import (
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cloudmeta/cloudmeta/clouds/digitalocean"
	"github.com/cloudmeta/cloudmeta/clouds/hetzner"
)

func TestDigitalOceansClientGetsOurValues(t *testing.T) {
	_, fence, ours := serve(t, digitalocean.Cloud)
	official, ctx := fence.DigitalOcean(), t.Context()
	in, tags := must(ours.Instance(ctx)), slices.Sorted(maps.Keys(must(ours.Tags(ctx)).Values))

	// Our client reads only the whole document, so the leaves are a second check.
	same(t, "ID", strconv.Itoa(must(official.DropletID())), in.ID)
	same(t, "hostname", must(official.Hostname()), in.Hostname)
	same(t, "region", must(official.Region()), in.Region)
	same(t, "tags", must(official.Tags()), tags)
	same(t, "user data", must(official.UserData()), string(must(ours.UserData(ctx))))
	same(t, "keys", must(official.PublicKeys()), must(ours.SSHKeys(ctx)))

	all := must(official.Metadata())
	public, private := all.Interfaces["public"][0], all.Interfaces["private"][0]
	on := func(ip, mac string) string { return netip.MustParseAddr(ip).String() + " on " + mac }
	var got []string
	for _, a := range must(ours.Network(ctx)).Addresses {
		got = append(got, on(a.IP.String(), a.MAC))
	}
	same(t, "the document's ID", strconv.Itoa(all.DropletID), in.ID)
	same(t, "addresses", []string{
		on(public.IPv4.IPAddress, public.MACAddress), on(public.IPv6.IPAddress, public.MACAddress), on(public.AnchorIPv4.IPAddress, public.MACAddress),
		on(all.ReservedIP.IPv4.IPAddress, public.MACAddress), on(private.IPv4.IPAddress, private.MACAddress),
	}, got)
}

func TestHetznersClientGetsOurValues(t *testing.T) {
	_, fence, ours := serve(t, hetzner.Cloud)
	official, ctx := fence.Hetzner(), t.Context()
	in, network := must(ours.Instance(ctx)), must(ours.Network(ctx))

	same(t, "recognition", official.IsHcloudServerWithContext(ctx), true)
	same(t, "ID", strconv.FormatInt(must(official.InstanceIDWithContext(ctx)), 10), in.ID)
	same(t, "hostname", must(official.HostnameWithContext(ctx)), in.Hostname)
	same(t, "region", must(official.RegionWithContext(ctx)), in.Region)
	same(t, "zone", must(official.AvailabilityZoneWithContext(ctx)), in.Zone)
	same(t, "public address", must(official.PublicIPv4WithContext(ctx)).String(), network.Addresses[0].IP.String())

	// The official client returns this YAML as text.
	firstLine, _, _ := strings.Cut(must(official.PrivateNetworksWithContext(ctx)), "\n")
	same(t, "private address", firstLine, "- ip: "+network.Addresses[2].IP.String())
}
