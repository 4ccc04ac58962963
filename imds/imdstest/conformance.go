package imdstest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

// TestProvider checks that a provider keeps the client's promises. It makes every
// read that the provider supports, with each kind of fault on each of the read's
// requests in turn, and returns an error that lists what went wrong:
//
//   - a passing fault must not change the result;
//   - a lasting one must give a typed error of the right kind, by the deadline;
//   - a cached value must outlast an outage, marked stale, and then be renewed;
//   - a watch must report blindness, keep its events, and recover.
//
// Setup is called for each check. It must return a new provider and a new server
// that holds the same data each time, with an event pending if there can be any.
//
// The checks wait for hours, so call TestProvider inside testing/synctest.Test,
// which also catches a leaked goroutine.
func TestProvider(setup func() (imds.Provider, *Server)) error {
	c := &checker{setup: setup}
	checked := false
	for _, r := range reads {
		want, ok := c.baseline(r)
		if !ok {
			continue
		}
		checked = true
		for _, m := range mishaps {
			c.checkMishap(r, want, m)
		}
		if r.cached {
			c.checkOutage(r, want)
		}
		if r.name == "Events" {
			c.checkWatch(want)
		}
	}
	if !checked && len(c.failures) == 0 {
		c.failf("the provider supports none of the reads")
	}
	const most = 20
	if n := len(c.failures); n > most {
		c.failures = append(c.failures[:most], fmt.Errorf("and %d more", n-most))
	}
	return errors.Join(c.failures...)
}

// An answer is a read's result, less whatever differs from one server to the next.
type answer struct {
	value any
	stale bool
}

type read struct {
	name   string
	cached bool
	opaque bool // any bytes at all could be the true answer
	do     func(context.Context, *imds.Client) (answer, error)
}

var reads = []read{
	{name: "Instance", cached: true, do: func(ctx context.Context, c *imds.Client) (answer, error) {
		v, err := c.Instance(ctx)
		stale := v.Stale
		v.Freshness = imds.Freshness{}
		return answer{v, stale}, err
	}},
	{name: "Network", cached: true, do: func(ctx context.Context, c *imds.Client) (answer, error) {
		v, err := c.Network(ctx)
		if err == nil && len(v.Addresses) == 0 {
			err = errors.New("no addresses and no error")
		}
		return answer{[]any{v.Addresses, v.Kubernetes}, v.Stale}, err
	}},
	{name: "Tags", cached: true, do: func(ctx context.Context, c *imds.Client) (answer, error) {
		v, err := c.Tags(ctx)
		return answer{v.Values, v.Stale}, err
	}},
	{name: "UserData", opaque: true, do: func(ctx context.Context, c *imds.Client) (answer, error) {
		v, err := c.UserData(ctx)
		return answer{value: string(v)}, err
	}},
	{name: "SSHKeys", do: func(ctx context.Context, c *imds.Client) (answer, error) {
		v, err := c.SSHKeys(ctx)
		return answer{value: v}, err
	}},
	{name: "Credentials", do: func(ctx context.Context, c *imds.Client) (answer, error) {
		v, err := c.Credentials(ctx, nil)
		return answer{value: []any{v.Identity, "unexpired", time.Until(v.Expires) > 0}}, err
	}},
	{name: "Attest", do: func(ctx context.Context, c *imds.Client) (answer, error) {
		v, err := c.Attest(ctx, nil)
		if errors.Is(err, imds.ErrInvalid) {
			v, err = c.Attest(ctx, &imds.AttestOptions{Audience: "https://verifier.example"})
		}
		return answer{value: []any{v.Format, "signed", v.Signature.Reveal() != ""}}, err
	}},
	{name: "Events", do: func(ctx context.Context, c *imds.Client) (answer, error) {
		v, err := c.Events(ctx, nil)
		return answer{value: describeEvents(v)}, err
	}},
}

func describeEvents(events []imds.Event) []string {
	var list []string
	for _, e := range events {
		list = append(list, fmt.Sprintf("%s/%s %s %s", e.Feed, e.ID, e.Kind, e.Code))
	}
	slices.Sort(list)
	return list
}

// A mishap is a fault, and what the client should make of it.
type mishap struct {
	name   string
	effect Effect
	kind   error // of the error when it lasts
	passes bool  // a retry gets over it
	// mimics is set if it could be the true answer to a request for user's data.
	mimics bool
}

var mishaps = []mishap{
	{name: "silence", effect: Hang(), kind: imds.ErrTimeout, passes: true},
	{name: "no connection", effect: Blackhole(), kind: imds.ErrTimeout, passes: true},
	{name: "refusal", effect: Refuse(), kind: imds.ErrUnavailable, passes: true},
	{name: "reset", effect: Reset(), kind: imds.ErrUnavailable, passes: true},
	{name: "cut-off body", effect: CutOff(), kind: imds.ErrUnavailable, passes: true},
	{name: "408", effect: Status(http.StatusRequestTimeout), kind: imds.ErrUnavailable, passes: true},
	{name: "500", effect: Status(http.StatusInternalServerError), kind: imds.ErrUnavailable, passes: true},
	{name: "503", effect: Status(http.StatusServiceUnavailable), kind: imds.ErrUnavailable, passes: true},
	{name: "429", effect: Throttle(time.Second), kind: imds.ErrThrottled, passes: true},
	{name: "web page", effect: HTML(), kind: imds.ErrMalformed, passes: true},
	{name: "empty 200", effect: Empty(), kind: imds.ErrMalformed, passes: true, mimics: true},
	{name: "error in a 200", effect: Respond(http.StatusOK, `{"error": {"code": 500}}`), kind: imds.ErrMalformed, passes: true, mimics: true},
	{name: "endless body", effect: Endless(), kind: imds.ErrMalformed},
	{name: "redirect", effect: Redirect("http://elsewhere.invalid/"), kind: imds.ErrMalformed},
	{name: "401", effect: Status(http.StatusUnauthorized), kind: imds.ErrDenied},
	{name: "403", effect: Status(http.StatusForbidden), kind: imds.ErrDenied},
}

type checker struct {
	setup    func() (imds.Provider, *Server)
	failures []error
}

func (c *checker) failf(format string, args ...any) {
	c.failures = append(c.failures, fmt.Errorf(format, args...))
}

// with runs one check on a new client and server.
func (c *checker) with(trace *imds.Trace, check func(context.Context, *imds.Client, *Server)) {
	provider, server := c.setup()
	defer server.Close()
	client, err := imds.New(provider, &imds.Options{Endpoint: "metadata.invalid", Transport: server, Trace: trace})
	if err != nil {
		c.failf("New: %w", err)
		return
	}
	defer client.Close()
	check(context.Background(), client, server)
}

// A baseline is how a read goes when all is well.
type baseline struct {
	answer
	requests, forSession int
}

func (c *checker) baseline(r read) (want baseline, ok bool) {
	var forSession atomic.Int32
	trace := &imds.Trace{Attempt: func(_ context.Context, a imds.Attempt) {
		if a.Op == "session" {
			forSession.Add(1)
		}
	}}
	c.with(trace, func(ctx context.Context, client *imds.Client, server *Server) {
		got, err := r.do(ctx, client)
		requests := server.Requests()
		want, ok = baseline{got, len(requests), int(forSession.Load())}, err == nil
		switch {
		case errors.Is(err, errors.ErrUnsupported): // a provider may lack any read
		case err != nil:
			c.failf("%s, with no fault: %w", r.name, err)
		case slices.ContainsFunc(requests, func(r Request) bool { return r.RateLimited }):
			c.failf("%s, with no fault: exceeded the service's rate limit", r.name)
		}
	})
	return want, ok
}

func (c *checker) checkMishap(r read, want baseline, m mishap) {
	for skip := range want.requests {
		// Past a read's first request, an empty value or a stray text may be true.
		if m.mimics && (skip > want.forSession || r.opaque) {
			break
		}
		if m.passes {
			c.with(nil, func(ctx context.Context, client *imds.Client, server *Server) {
				server.Inject(Fault{Effect: m.effect, Skip: skip, Count: 1})
				if got, err := r.do(ctx, client); err != nil || !reflect.DeepEqual(got, want.answer) {
					c.failf("%s, %s once at request %d: got %v, %v; want %v", r.name, m.name, skip+1, got.value, err, want.value)
				}
			})
		}
		c.with(nil, func(ctx context.Context, client *imds.Client, server *Server) {
			server.Inject(Fault{Effect: m.effect, Skip: skip})
			const budget = 5 * time.Second
			ctx, cancel := context.WithTimeout(ctx, budget)
			defer cancel()
			start := time.Now()
			got, err := r.do(ctx, client)
			var typed *imds.Error
			switch where := fmt.Sprintf("%s, %s from request %d on", r.name, m.name, skip+1); {
			case time.Since(start) > budget:
				c.failf("%s: outlasted its deadline by %v", where, time.Since(start)-budget)
			case err == nil && reflect.DeepEqual(got, want.answer):
				// A fault can miss: there is nothing to cut off an empty body or a 404.
			case err == nil:
				c.failf("%s: got %v and no error; want %v or an error", where, got.value, want.value)
			case !errors.As(err, &typed) || !errors.Is(err, m.kind) || errors.Is(err, imds.ErrNotFound):
				c.failf("%s: got %q; want an *imds.Error that is %q", where, err, m.kind)
			}
		})
	}
}

func (c *checker) checkOutage(r read, want baseline) {
	c.with(nil, func(ctx context.Context, client *imds.Client, server *Server) {
		expect := func(when string, stale bool) {
			if got, err := r.do(ctx, client); err != nil || !reflect.DeepEqual(got, answer{want.value, stale}) {
				c.failf("%s, %s: got %v, stale %t, %v; want %v, stale %t", r.name, when, got.value, got.stale, err, want.value, stale)
			}
		}
		expect("before an outage", false)
		for _, m := range mishaps {
			heal := server.Inject(Fault{Effect: m.effect})
			time.Sleep(10 * time.Minute)
			expect("during "+m.name, true)
			time.Sleep(time.Minute)
			heal()
			expect("after "+m.name, false)
		}
	})
}

func (c *checker) checkWatch(want baseline) {
	for _, m := range mishaps {
		c.with(nil, func(ctx context.Context, client *imds.Client, server *Server) {
			ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
			defer cancel()
			stages := []string{"get a first view", "report blindness", "recover"}
			stage := 0
			for u, err := range client.Watch(ctx, nil) {
				pending := describeEvents(u.Pending)
				switch {
				case err != nil:
					c.failf("Watch, %s: did not %s: %w", m.name, stages[stage], err)
					return
				case stage == 0 && u.Err != nil:
				case !reflect.DeepEqual(pending, want.value) || len(u.Removed) > 0 || stage > 0 && len(u.Added) > 0:
					c.failf("Watch, %s: %v are pending; want %v throughout", m.name, pending, want.value)
					return
				case stage == 0:
					server.Inject(Fault{Effect: m.effect, For: 30 * time.Second})
					stage++
				case stage == 1 && u.Err != nil:
					stage++
				case stage == 2 && u.Err == nil:
					return
				}
			}
		})
	}
}
