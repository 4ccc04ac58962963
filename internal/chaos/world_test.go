package chaos

import (
	"context"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/cloudmeta/cloudmeta/gcp"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/testbed"
)

// A world is one client and its service, on which schedules are played.
type world struct {
	setup
	server     *imdstest.Server
	machine    imdstest.Machine // in its first generation
	client     *imds.Client
	goroutines int // before the client had any
	user       *brokenCode

	mu         sync.Mutex // guards what follows, and all that rec points to
	rec        *record
	issued     map[string]issue // by token
	approvals  int
	generation int
	busy       int // calls and watches under way
}

func newWorld(t *testing.T, s setup) *world {
	w := &world{setup: s, server: s.newServer(), issued: map[string]issue{}, goroutines: runtime.NumGoroutine()}
	w.machine = w.server.Machine()
	p := s.cloud.provider()
	p.Endpoints = func() []string { return []string{serviceHost, unroutedHost} }
	opts := imds.Options{
		Transport: w, Host: fstest.MapFS{},
		Cache: imds.CacheOptions{Instance: s.cacheFor, Network: s.cacheFor, Tags: s.cacheFor},
	}
	if !s.discover {
		opts.Endpoint = serviceHost
	}
	w.user = s.userCode.install(&opts)
	if s.drive {
		opts.Host = hostWithDrive(t, s.newServer())
	}
	var err error
	if w.client, err = imds.New(p, &opts); err != nil {
		t.Fatal(err)
	}
	return w
}

func (w *world) edit(change func(*record)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(w.rec)
}

// begin starts a new record, with the requests that are still under way.
func (w *world) begin(s schedule) *record {
	w.mu.Lock()
	defer w.mu.Unlock()
	var open []*exchange
	continued := w.rec != nil
	if continued {
		for _, x := range w.rec.exchanges {
			if x.ended == never {
				x.sent -= w.rec.now()
				open = append(open, x)
			}
		}
	}
	w.rec = &record{
		exchanges: open, setup: w.setup, schedule: s, start: time.Now(), closed: never,
		truth: map[eventKey][]version{}, generation: w.generation, continued: continued,
	}
	return w.rec
}

// play takes the steps, and waits for the calls and watches that they start.
func (w *world) play(r *record) {
	for _, s := range r.steps {
		time.Sleep(s.at - r.now())
		w.take(s.do)
	}
	time.Sleep(r.end - r.now())
	for waited := time.Duration(0); ; waited += time.Second {
		synctest.Wait()
		var busy int
		w.edit(func(*record) { busy = w.busy })
		if busy == 0 || waited > 2*time.Minute { // what has not ended is reported as overdue
			return
		}
		time.Sleep(time.Second)
	}
}

func (w *world) spawn(f func()) {
	w.edit(func(*record) { w.busy++ })
	go func() {
		defer w.edit(func(*record) { w.busy-- })
		f()
	}()
}

func (w *world) take(do action) {
	switch do := do.(type) {
	case *fault:
		w.edit(func(r *record) {
			r.spells = append(r.spells, &spell{fault: do, from: r.now() + do.After, until: r.now() + do.After + do.For})
			if do.lag == 0 {
				w.server.Inject(do.Fault)
			}
		})
	case publish:
		w.edit(func(r *record) { w.publish(r, do) })
	case withdraw:
		w.edit(func(r *record) { w.withdraw(r, do) })
	case watchPlan:
		ctx, cancel := context.WithCancel(context.Background())
		time.AfterFunc(do.stay, cancel)
		watcher := w.addWatch(do)
		w.spawn(func() { w.watch(ctx, watcher) })
	case callPlan:
		for i := range do.callers {
			plan := do
			if i%2 == 1 { // those who share a flight differ in their patience
				plan.deadline, plan.cancel = do.deadline/time.Duration(i+1), do.cancel*2
			}
			if do.apart {
				plan.arg += strings.Repeat("/more", i)
			}
			w.spawn(func() { w.call(plan) })
		}
	case neighbour:
		w.spawn(func() { w.watchAsNeighbour(do) })
	case jolt:
		w.jolt(do)
	}
}

// watchAsNeighbour uses a client of its own, of which only the load is recorded.
func (w *world) watchAsNeighbour(n neighbour) {
	transport := testbed.Transport(func(req *http.Request) (*http.Response, error) {
		w.edit(func(r *record) { r.neighboursSent = append(r.neighboursSent, r.now()) })
		return w.server.RoundTrip(req)
	})
	client, err := imds.New(w.cloud.provider(), &imds.Options{Endpoint: serviceHost, Transport: transport, Host: fstest.MapFS{}})
	if err != nil {
		w.edit(func(r *record) { r.fail("wrong error", r.now(), "a neighbour has no client: %v", err) })
		return
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), n.stay)
	defer cancel()
	for _, err := range client.Watch(ctx, &imds.WatchOptions{Feeds: []string{w.cloud.feeds[0].name}}) {
		if err != nil && ctx.Err() == nil {
			w.edit(func(r *record) { r.fail("blind by choice", r.now(), "a neighbour's watch ended with %v", err) })
		}
	}
}

func (w *world) jolt(j jolt) {
	if j == closeClient {
		w.edit(func(r *record) { r.closed = r.now() })
		w.spawn(w.close)
		return
	}
	w.edit(func(r *record) {
		switch j {
		case revokeTokens:
			r.revocations = append(r.revocations, r.now())
			w.server.RevokeTokens()
		case dropConnections:
			r.spells = append(r.spells, &spell{fault: &fault{name: string(j)}, from: r.now(), until: r.now()})
			w.server.DropConnections()
		case breakUserCode:
			w.user.fail()
		case rotate:
			w.server.RotateCredentials()
		case offerExpired:
			f := &fault{name: string(j), Fault: imdstest.Fault{Path: "credentials"}}
			r.spells = append(r.spells, &spell{fault: f, from: r.now(), until: never})
			w.server.Update(func(m *imdstest.Machine) { m.CredentialLifetime = -time.Minute })
		case offerValid:
			for _, s := range r.spells {
				if s.name == string(offerExpired) {
					s.until = min(s.until, r.now())
				}
			}
			w.server.Update(func(m *imdstest.Machine) { m.CredentialLifetime = w.credentialsLast })
		case changeMachine:
			w.generation++
			r.changes = append(r.changes, r.now())
			w.server.Update(func(m *imdstest.Machine) { setGeneration(m, w.generation) })
		}
	})
}

func (w *world) publish(r *record, p publish) {
	e := p.event
	e.NotBefore = r.start.Add(p.notBefore)
	if _, err := w.server.Publish(e); err != nil {
		return // GCP gives no warning of a migration unless the key has been read
	}
	feed, _ := r.cloud.feed(p.feed)
	key, f := eventKey{p.feed, e.Code}, fact{code: e.Code, kind: feed.kinds[e.Code], notBefore: e.NotBefore.Add(r.clockOffset).Unix()}
	switch {
	case f.kind == idle, r.cloud == onAWS && feed.list && e.State != "":
		f = fact{}
	case r.cloud == onAWS && !feed.list && !feed.preemption, p.feed == gcp.FeedPreempted, p.feed == gcp.FeedMaintenanceEvent:
		f.notBefore = 0
	case r.cloud != onAWS && e.Started:
		if f.started = true; p.feed != gcp.FeedUpcomingMaintenance {
			f.notBefore = 0
		}
	}
	f.foreign = e.Resources != nil && !slices.Contains(e.Resources, w.machine.Name)
	if feed.list {
		key.name = e.ID
	}
	for other := range r.truth {
		if !feed.list && other.feed == key.feed && other != key {
			r.setTruth(other, fact{})
		}
	}
	r.setTruth(key, f)
}

func (w *world) withdraw(r *record, d withdraw) {
	w.server.Withdraw(d.id)
	for key := range r.truth {
		if key.feed == d.feed && (d.id == d.feed || d.id == key.name) {
			r.setTruth(key, fact{})
		}
	}
}

// close requires that Close takes no time, and leaves no request under way.
func (w *world) close() {
	start := time.Now()
	err := w.client.Close()
	w.edit(func(r *record) {
		if took := time.Since(start); took > w.userCode.wait()+instant || err != nil {
			r.fail("past deadline", r.now(), "Close took %v and returned %v", took, err)
		}
		for _, x := range r.exchanges {
			if x.ended == never {
				r.fail("goroutine left", r.now(), "%s %s outlived Close", x.method, x.path)
			}
		}
	})
}

// requireNoGoroutine is called once the schedule's own goroutines have ended.
func (w *world) requireNoGoroutine(when string) {
	synctest.Wait()
	if runtime.NumGoroutine() <= w.goroutines {
		return
	}
	if left := libraryGoroutines(); len(left) > 0 {
		w.edit(func(r *record) { r.fail("goroutine left", r.now(), "%d %s, such as\n%s", len(left), when, left[0]) })
	}
}

// libraryGoroutines returns the stacks of those that the library started in the
// caller's bubble.
func libraryGoroutines() []string {
	buffer := make([]byte, 4<<20)
	stacks := strings.Split(string(buffer[:runtime.Stack(buffer, true)]), "\n\n")
	bubble := func(stack string) string {
		header, _, _ := strings.Cut(stack, "\n")
		_, id, _ := strings.Cut(header, "synctest bubble ")
		return id
	}
	own := bubble(stacks[0])
	return slices.DeleteFunc(stacks, func(stack string) bool {
		_, creator, _ := strings.Cut(stack, "\ncreated by ")
		return bubble(stack) != own || strings.HasPrefix(creator, "testing") || strings.Contains(creator, "internal/chaos")
	})
}
