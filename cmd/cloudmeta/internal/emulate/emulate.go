package emulate

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

// An Emulator is a server and what is to happen to it.
type Emulator struct {
	Cloud  imds.Cloud
	Server *imdstest.Server

	events []event
	faults []fault
}

// New returns an emulator whose faults are timed from now. The cloud and the
// scenario may be empty. Its error is a mistake in the arguments.
func New(cloud imds.Cloud, scenario string, events, faults []string) (*Emulator, error) {
	s, err := findScenario(scenario)
	if err != nil {
		return nil, err
	}
	e := &Emulator{Cloud: cmp.Or(cloud, s.only, imds.AWS)}
	if s.only != "" && s.only != e.Cloud {
		return nil, failure.Usage("leave out --provider", "the scenario %s is for %s, not %s", s.Name, s.only, e.Cloud)
	}
	for _, text := range slices.Concat(s.events, events) {
		parsed, err := parseEvent(text)
		if err == nil {
			err = inFlag("--event", text, rehearse(e.Cloud, parsed))
		}
		if err != nil {
			return nil, err
		}
		e.events = append(e.events, parsed)
	}
	for _, text := range slices.Concat(s.faults, faults) {
		parsed, err := parseFault(text)
		if err != nil {
			return nil, err
		}
		if (parsed.effect == "hop-limit" || parsed.effect == "revoke-token") && e.Cloud != imds.AWS {
			return nil, failure.Usage("use --provider aws", "--fault %q: only AWS has session tokens", text)
		}
		e.faults = append(e.faults, parsed)
	}

	e.Server = newServer(e.Cloud)
	if s.edit != nil {
		e.Server.Update(s.edit)
	}
	for _, f := range e.faults {
		e.Server.Inject(f.Fault)
	}
	return e, nil
}

func findScenario(name string) (Scenario, error) {
	if name == "" {
		return Scenario{}, nil
	}
	var names []string
	for _, s := range Scenarios() {
		if strings.EqualFold(s.Name, strings.TrimSpace(name)) {
			return s, nil
		}
		names = append(names, s.Name)
	}
	return Scenario{}, failure.Usage(failure.Choose(names...), "unknown scenario %q", name)
}

func newServer(cloud imds.Cloud) *imdstest.Server {
	return map[imds.Cloud]func() *imdstest.Server{
		imds.AWS: imdstest.NewAWS, imds.Azure: imdstest.NewAzure, imds.GCP: imdstest.NewGCP, imds.OpenStack: imdstest.NewOpenStack,
	}[cloud]()
}

// rehearse finds out now whether the cloud can express the event.
func rehearse(cloud imds.Cloud, e event) error {
	if e.resources != nil && cloud != imds.Azure {
		return failure.Usage("use --provider azure", "only Azure's events name VMs")
	}
	server := newServer(cloud)
	defer server.Close()
	// GCP warns of a migration only once this key has been read.
	if r, err := http.NewRequest(http.MethodGet, "http://emulator/computeMetadata/v1/instance/maintenance-event", nil); err == nil {
		r.Header.Set("Metadata-Flavor", "Google")
		if resp, err := server.RoundTrip(r); err == nil {
			_ = resp.Body.Close()
		}
	}
	_, err := publish(cloud, server, e)
	return err
}

func publish(cloud imds.Cloud, server *imdstest.Server, e event) (id string, err error) {
	out := imdstest.Event{Code: e.code, Resources: e.resources}
	if strings.EqualFold(e.code, "preempt") {
		out.Code = cmp.Or(map[imds.Cloud]string{imds.AWS: "terminate", imds.GCP: "preempted"}[cloud], "Preempt")
	}
	if e.notice > 0 {
		out.NotBefore = time.Now().Add(e.notice)
	}
	return server.Publish(out)
}

// Play publishes and withdraws the events at their times, and logs those and the
// faults. It returns when ctx ends.
func (e *Emulator) Play(ctx context.Context, log func(string)) {
	var running sync.WaitGroup
	defer running.Wait()
	wait := func(d time.Duration) bool {
		select {
		case <-time.After(d):
			return true
		case <-ctx.Done():
			return false
		}
	}
	for _, ev := range e.events {
		running.Go(func() {
			if !wait(ev.after) {
				return
			}
			id, err := publish(e.Cloud, e.Server, ev)
			if err != nil {
				log(fmt.Sprintf("event %s was not published: %v", ev.text, err))
				return
			}
			log("event published: " + ev.text)
			if ev.lasts > 0 && wait(ev.lasts) {
				e.Server.Withdraw(id)
				log("event withdrawn: " + ev.text)
			}
		})
	}
	for _, f := range e.faults {
		running.Go(func() {
			if wait(f.After) {
				log("fault begins: " + f.text)
				if f.For > 0 && wait(f.For) {
					log("fault ends: " + f.text)
				}
			}
		})
	}
	<-ctx.Done()
}

// LogRequests logs each request shortly after it arrives, until ctx ends.
func (e *Emulator) LogRequests(ctx context.Context, log func(string)) {
	const settle = 100 * time.Millisecond // by then most have their answer
	for logged := (time.Time{}); ctx.Err() == nil; {
		upTo := time.Now()
		select {
		case <-time.After(settle):
		case <-ctx.Done():
			upTo = time.Now()
		}
		for _, r := range e.Server.Requests() {
			if !r.Time.After(logged) || r.Time.After(upTo) {
				continue
			}
			status := "--- (no answer so far)"
			if r.Status != 0 {
				status = fmt.Sprint(r.Status)
			}
			log(r.Method + " " + r.Path + " " + status)
		}
		logged = upTo
	}
}
