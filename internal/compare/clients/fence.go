// Package clients builds cloudmeta's client and the official ones with their
// default settings, fenced in so that they reach only fakes on loopback.
package clients

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
)

// madeUpHost resolves to 127.0.0.1. Go never sends a loopback address through a
// proxy, so a client's use of one shows only with a name.
const madeUpHost = "imds.test"

// The official clients default to real addresses, so the fence goes up before
// any caller's code can run.
func init() {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); steersClients(strings.ToUpper(name)) {
			os.Unsetenv(name)
		}
	}
	net.DefaultResolver = loopbackResolver()
	fenceGoogle()
}

func steersClients(variable string) bool {
	for _, prefix := range []string{
		"AWS_", "AZURE_", "CLOUDMETA_", "GCE_", "GOOGLE_", "IDENTITY_", "IMDS_", "MSI_",
		"ECS_", "WEBSITE_", "CONTAINER_APP_", "K_", "CLOUD_RUN_", "FUNCTION_TARGET", "GAE_", "KUBERNETES_SERVICE_HOST",
	} {
		if strings.HasPrefix(variable, prefix) {
			return true
		}
	}
	return strings.HasSuffix(variable, "_PROXY")
}

// A Fence leads clients to one fake, and lets the official ones dial nothing
// but that and the other fakes it was given.
type Fence struct {
	host    string // of the fake, with its port
	allowed map[string]bool
	dials   atomic.Int64
}

// NewFence returns a fence around fakes with URLs such as "http://127.0.0.1:80".
func NewFence(fake string, others ...string) (*Fence, error) {
	f := &Fence{allowed: make(map[string]bool)}
	for _, raw := range append(others[:len(others):len(others)], fake) {
		u, err := url.Parse(raw)
		if err != nil {
			return nil, err
		}
		addr, err := netip.ParseAddrPort(u.Host)
		if err != nil || !addr.Addr().IsLoopback() {
			return nil, fmt.Errorf("%q is not a port on a loopback address", raw)
		}
		f.host = u.Host
		f.allowed[u.Host] = true
	}
	return f, nil
}

// UseName makes the clients built from now on address the fake by a made-up name.
func (f *Fence) UseName() {
	_, port, _ := net.SplitHostPort(f.host) // NewFence has parsed it
	f.host = net.JoinHostPort(madeUpHost, port)
	f.allowed[f.host] = true
}

// URL returns the fake's base URL.
func (f *Fence) URL() string { return "http://" + f.host }

// Dials returns the number of connections that official clients have attempted.
func (f *Fence) Dials() int { return int(f.dials.Load()) }

// admit counts a dial, or refuses it. A nil Fence refuses all.
func (f *Fence) admit(addr string) error {
	if f == nil || !f.allowed[addr] {
		return fmt.Errorf("%s is outside the fence", addr)
	}
	f.dials.Add(1)
	return nil
}

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

func (f *Fence) guard(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		if err := f.admit(addr); err != nil {
			return nil, err
		}
		return dial(ctx, network, addr)
	}
}
