package demo

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing/fstest"
	"time"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/azure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/openstack"
	"github.com/cloudmeta/cloudmeta/retry"
)

const noAddresses = `{"compute":{},"network":{"interface":[]}}`

func lostAddress(ctx context.Context, s *stage) {
	server := imdstest.NewAzure()
	// With no cache and no retries, each read meets the fault of the moment.
	c := s.client(azure.Provider(nil), server, imds.Options{
		Cache: imds.CacheOptions{Network: -1}, Retry: retry.Policy{MaxAttempts: 1}, Timeout: 1200 * time.Millisecond,
	})
	if c == nil {
		return
	}
	n, err := c.Network(ctx)
	if !s.expect(hasAddress(server, n, err) && !n.Stale, "%s", describeNetwork(n, err)) {
		return
	}
	s.service("gives silence, 429, 500, an empty list (shortened from 11h)")
	for _, effect := range []imdstest.Effect{
		imdstest.Hang(), imdstest.Status(http.StatusTooManyRequests),
		imdstest.Status(http.StatusInternalServerError), imdstest.Respond(http.StatusOK, noAddresses),
	} {
		sleep(ctx, 600*time.Millisecond) // within Azure's rate limit
		remove := server.Inject(imdstest.Fault{Effect: effect})
		n, err = c.Network(ctx)
		s.expect(hasAddress(server, n, err) && n.Stale, "%s", describeNetwork(n, err))
		remove()
		server.DropConnections() // with no retries, the next read would wait for the hung request
	}
	s.service("heals")
	for n.Stale && err == nil {
		sleep(ctx, 600*time.Millisecond)
		n, err = c.Network(ctx)
	}
	s.expect(hasAddress(server, n, err), "%s", describeNetwork(n, err))
}

func configDrive(ctx context.Context, s *stage) {
	server := imdstest.NewOpenStack()
	// The drive holds what the service gave when the machine was made.
	nova := s.client(openstack.Provider(&openstack.Options{Source: openstack.SourceHTTP}), server, imds.Options{})
	if nova == nil {
		return
	}
	host := fstest.MapFS{}
	for _, path := range []string{"/openstack/latest/meta_data.json", "/openstack/latest/network_data.json"} {
		data, err := nova.Get(ctx, path)
		if !s.noError(err) {
			return
		}
		host["mnt/config"+path] = &fstest.MapFile{Data: data}
	}

	server.Inject(imdstest.Fault{Effect: imdstest.Status(http.StatusServiceUnavailable)})
	s.service("is down from the start; the machine has a config drive")
	c := s.closeLater(cloudmeta.Detect(ctx, s.options(server, imds.Options{Host: host})))
	if c == nil {
		return
	}
	instance, err := c.Instance(ctx)
	if !s.noError(err) {
		return
	}
	s.expect(instance.ID == server.Machine().ID, "%s instance %q, from the drive", c.Cloud(), instance.Name)
	n, err := c.Network(ctx)
	s.expect(hasAddress(server, n, err) && n.Stale, "%s", describeNetwork(n, err))
}

func slowBoot(ctx context.Context, s *stage) {
	server := imdstest.NewAzure()
	for _, effect := range []imdstest.Effect{imdstest.Refuse(), imdstest.Status(http.StatusGone), imdstest.Respond(http.StatusOK, noAddresses)} {
		server.Inject(imdstest.Fault{Effect: effect, Count: 2})
	}
	var causes []string // only the one request's retries add to it
	c := s.client(azure.Provider(nil), server, imds.Options{Retry: retry.Policy{
		MaxDelay: 400 * time.Millisecond,
		OnRetry:  func(err error, _ time.Duration) { causes = append(causes, describeError(err)) },
	}})
	if c == nil {
		return
	}
	s.service("refuses, gives 410, gives partial answers (shortened: 2 each)")
	n, err := c.Network(ctx)
	if !s.noError(err) {
		return
	}
	failures := len(causes)
	s.expect(hasAddress(server, n, err) && len(slices.Compact(causes)) >= 3, "%s, after one call rode out %s", describeNetwork(n, err), term.Count(failures, "failure"))
}

// A brokenResolver is a network on which every name lookup fails.
type brokenResolver struct {
	next    http.RoundTripper
	lookups atomic.Int32
}

func (b *brokenResolver) RoundTrip(r *http.Request) (*http.Response, error) {
	if _, err := netip.ParseAddr(r.URL.Hostname()); err != nil {
		b.lookups.Add(1)
		return nil, &net.DNSError{Err: "server misbehaving", Name: r.URL.Hostname()}
	}
	return b.next.RoundTrip(r)
}

func noDNS(ctx context.Context, s *stage) {
	network := &brokenResolver{next: imdstest.NewAzure()}
	s.service("is up, but every name lookup on the node fails")
	c := s.closeLater(cloudmeta.Detect(ctx, s.options(network, imds.Options{})))
	if c == nil {
		return
	}
	token, err := c.Credentials(ctx, nil)
	if !s.noError(err) {
		return
	}
	instance, err := c.Instance(ctx)
	if !s.noError(err) {
		return
	}
	lookups := int(network.lookups.Load())
	s.expect(lookups == 0 && token.AccessToken.Reveal() != "", "reads %s VM %q and a token, with %s", c.Cloud(), instance.Name, term.Count(lookups, "lookup"))
}
