package demo

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strings"
	"testing/fstest"
	"time"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/imds/kit"
)

// A stage records the steps of one scene, and cleans up after it.
type stage struct {
	start    time.Time
	trace    *imds.Trace
	steps    chan Step
	cleanups []func()
}

func (s *stage) close() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

func (s *stage) step(actor string, unexpected bool, text string) {
	s.steps <- Step{AtMS: term.Milliseconds(time.Since(s.start)), Actor: actor, Text: text, Unexpected: unexpected}
}

// service records what the emulator is made to do.
func (s *stage) service(format string, args ...any) {
	s.step("service", false, fmt.Sprintf(format, args...))
}

// expect records a result of the client, marked as unexpected unless the condition
// holds. It returns the condition.
func (s *stage) expect(expected bool, format string, args ...any) bool {
	s.step("handler", !expected, fmt.Sprintf(format, args...))
	return expected
}

// noError reports whether err is nil, and otherwise records it as unexpected.
func (s *stage) noError(err error) bool { return err == nil || s.expect(false, "%v", err) }

// options keeps a client away from the machine's network and files.
func (s *stage) options(transport http.RoundTripper, o imds.Options) *imds.Options {
	o.Transport = transport
	if o.Host == nil {
		o.Host = fstest.MapFS{}
	}
	if o.Trace == nil {
		o.Trace = s.trace
	}
	return &o
}

// client returns a new client, or records the error and returns nil.
func (s *stage) client(p imds.Provider, transport http.RoundTripper, o imds.Options) *imds.Client {
	return s.closeLater(imds.New(p, s.options(transport, o)))
}

// closeLater returns c, and closes it when the scene ends. If err is not nil, it
// records that and returns nil.
func (s *stage) closeLater(c *imds.Client, err error) *imds.Client {
	if !s.noError(err) {
		return nil
	}
	s.cleanups = append(s.cleanups, func() { _ = c.Close() })
	return c
}

// watch returns a function that waits for the next update that is wanted. If the
// watch ends first, it records that and reports false.
func (s *stage) watch(ctx context.Context, c *imds.Client) func(wanted func(imds.Update) bool) (imds.Update, bool) {
	next, stop := iter.Pull2(c.Watch(ctx, nil))
	s.cleanups = append(s.cleanups, stop)
	return func(wanted func(imds.Update) bool) (imds.Update, bool) {
		for {
			u, err, more := next()
			if !more {
				err = errors.New("the watch has ended")
			}
			if !s.noError(err) || wanted(u) {
				return u, err == nil
			}
		}
	}
}

func anyUpdate(imds.Update) bool      { return true }
func feedsHealthy(u imds.Update) bool { return u.Err == nil }
func feedsUnknown(u imds.Update) bool { return u.Err != nil }
func hasAdded(u imds.Update) bool     { return len(u.Added) > 0 }

func isOurPreemption(u imds.Update) bool {
	return len(u.Pending) == 1 && u.Pending[0].Kind == imds.KindPreempt && !u.Pending[0].Foreign
}

func describeUpdate(u imds.Update) string {
	var parts []string
	for _, e := range u.Pending {
		parts = append(parts, string(e.Kind)+" "+term.When(e))
	}
	switch {
	case parts != nil:
		return "event: " + strings.Join(parts, ", ")
	case u.Err != nil:
		return "events unknown (" + describeError(u.Err) + ")"
	}
	return "no events"
}

func describeError(err error) string {
	if status := kit.Status(err); status != 0 {
		return fmt.Sprintf("%s, HTTP %d", imds.ErrorKind(err), status)
	}
	return imds.ErrorKind(err)
}

func describeNetwork(n imds.Network, err error) string {
	switch {
	case err != nil:
		return err.Error()
	case len(n.Addresses) == 0:
		return "no address"
	case n.Stale:
		return fmt.Sprintf("address %s, marked stale (%s)", n.Addresses[0].IP, describeError(n.RefreshErr))
	}
	return fmt.Sprintf("address %s, fresh", n.Addresses[0].IP)
}

// hasAddress reports whether a read gave the emulated machine's own address.
func hasAddress(server *imdstest.Server, n imds.Network, err error) bool {
	return err == nil && len(n.Addresses) > 0 && n.Addresses[0].IP == server.Machine().Interfaces[0].Private[0]
}

func requestsTo(server *imdstest.Server, path string) int {
	return len(slices.DeleteFunc(server.Requests(), func(r imdstest.Request) bool { return !strings.Contains(r.Path, path) }))
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
