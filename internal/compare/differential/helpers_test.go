package differential

import (
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/compare/clients"
)

// serve returns a fake on a socket, the fence around it, and our client for it.
func serve(t *testing.T, cloud imds.Cloud) (*imdstest.Server, *clients.Fence, *imds.Client) {
	t.Helper()
	fake := clients.NewFake(cloud)
	t.Cleanup(func() { fake.Close() })
	fence := must(clients.NewFence(must(fake.Listen(""))))
	client := must(fence.Cloudmeta(cloud, imds.Options{}))
	t.Cleanup(func() { client.Close() })
	return fake, fence, client
}

// inMemory is serve for a synctest bubble.
func inMemory(t *testing.T, cloud imds.Cloud) (*imdstest.Server, *imds.Client) {
	t.Helper()
	fake := clients.NewFake(cloud)
	t.Cleanup(func() { fake.Close() })
	client := must(must(clients.NewFence("http://127.0.0.1:1")).Cloudmeta(cloud, imds.Options{Transport: fake}))
	t.Cleanup(func() { client.Close() })
	return fake, client
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// same also fails if both are empty, which would prove nothing.
func same[T any](t *testing.T, what string, official, ours T) {
	t.Helper()
	var zero T
	if diff := cmp.Diff(official, ours); diff != "" {
		t.Errorf("%s differs (-official +ours):\n%s", what, diff)
	} else if cmp.Equal(ours, zero) {
		t.Errorf("%s is empty on both sides", what)
	}
}

// near is for times that each client works out from a lifetime.
func near(t *testing.T, what string, official, ours time.Time) {
	t.Helper()
	if ours.IsZero() || official.Sub(ours).Abs() > 10*time.Second {
		t.Errorf("%s: official %v, ours %v", what, official, ours)
	}
}

// addresses lists the first interface's IPv4 addresses of one kind.
func addresses(network imds.Network, public bool) []string {
	var list []string
	for _, a := range network.Addresses {
		if a.Interface == 0 && a.Public == public && a.IP.Is4() {
			list = append(list, a.IP.String())
		}
	}
	return list
}

func addSecondAddress(m *imdstest.Machine) {
	m.Interfaces[0].Private = append(m.Interfaces[0].Private, netip.MustParseAddr("10.0.0.2"))
}
