package chaos

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

type op string

const (
	opInstance    op = "instance"
	opNetwork     op = "network"
	opTags        op = "tags"
	opUserData    op = "user_data"
	opSSHKeys     op = "ssh_keys"
	opGet         op = "get"
	opCredentials op = "credentials"
	opAttest      op = "attest"
	opEvents      op = "events"
	opApprove     op = "approve"
)

// cached reports whether the client keeps the op's value for a fixed time.
func (o op) cached() bool { return o == opInstance || o == opNetwork || o == opTags }

// A call is one caller's experience.
type call struct {
	callPlan
	from, ended time.Duration
	err         error
	value       []string // a list, so that a part of it can be recognized
	imds.Freshness
	credentials imds.Credentials
	events      []imds.Event
}

func (c *call) String() string {
	text := fmt.Sprintf("%s(%s) of %.4f: %.60q%v", c.op, c.arg, c.from.Seconds(), c.value, ids(c.events))
	if c.Stale {
		text += fmt.Sprintf(" stale (%v)", c.RefreshErr)
	}
	return fmt.Sprint(text, " err=", c.err)
}

func (w *world) call(plan callPlan) {
	c := &call{callPlan: plan, ended: never}
	w.edit(func(r *record) { c.from, r.calls = r.now(), append(r.calls, c) })
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if plan.cancel > 0 {
		defer time.AfterFunc(plan.cancel, cancel).Stop()
	}
	if plan.deadline > 0 {
		var stop context.CancelFunc
		ctx, stop = context.WithTimeout(ctx, plan.deadline)
		defer stop()
	}
	defer w.notePanic()
	result := call{callPlan: plan}
	w.perform(ctx, &result)
	w.edit(func(r *record) {
		result.from, result.ended = c.from, r.now()
		*c = result
	})
}

// notePanic is deferred where the library runs on the schedule's own goroutine.
// A panic on one of the library's goroutines ends the whole test.
func (w *world) notePanic() {
	if p := recover(); p != nil {
		w.edit(func(r *record) { r.fail("panic", r.now(), "%v", p) })
	}
}

// perform wipes each result once it has been noted. If that memory is shared
// with the cache, a later call gets a wrong value.
func (w *world) perform(ctx context.Context, c *call) {
	switch c.op {
	case opInstance:
		in, err := w.client.Instance(ctx)
		c.value, c.Freshness, c.err = instanceValue(in.ID, in.Hostname, in.Type, in.Account, in.Zone, in.Spot), in.Freshness, err
	case opNetwork:
		n, err := w.client.Network(ctx)
		for _, a := range n.Addresses {
			c.value = append(c.value, fmt.Sprint(a.IP, " ", a.Public))
		}
		c.Freshness, c.err = n.Freshness, err
		clear(n.Addresses)
	case opTags:
		tags, err := w.client.Tags(ctx)
		c.value, c.Freshness, c.err = tagsValue(tags.Values), tags.Freshness, err
		clear(tags.Values)
	case opUserData:
		data, err := w.client.UserData(ctx)
		c.value, c.err = bytesValue(data), err
		clear(data)
	case opGet:
		data, err := w.client.Get(ctx, w.cloud.leaf)
		c.value, c.err = bytesValue(data), err
		clear(data)
	case opSSHKeys:
		keys, err := w.client.SSHKeys(ctx)
		c.value, c.err = slices.Clone(keys), err
		clear(keys)
	case opCredentials:
		var opts imds.CredentialsOptions
		if c.arg != "" {
			opts.Scopes = []string{c.arg}
		}
		c.credentials, c.err = w.client.Credentials(ctx, &opts)
		c.value = bytesValue([]byte(c.credentials.AccessToken.Reveal() + c.credentials.SessionToken.Reveal()))
		c.Freshness = c.credentials.Freshness
	case opAttest:
		var opts imds.AttestOptions
		if w.cloud == onGCP {
			opts.Audience = "https://verifier.invalid"
		}
		a, err := w.client.Attest(ctx, &opts)
		c.value, c.err = bytesValue([]byte(a.Signature.Reveal())), err
	case opEvents:
		events, err := w.client.Events(ctx, &imds.EventsOptions{Foreign: true})
		c.events, c.err = takeEvents(events), err
	case opApprove:
		c.err = w.client.Approve(ctx, imds.Event{ID: c.arg}, nil)
	}
}

// want is a read's true value, or nil if the machine alone does not settle it.
func want(op op, m imdstest.Machine) []string {
	switch op {
	case opInstance:
		return instanceValue(m.ID, m.Hostname, m.Type, m.Account, m.Zone, m.Spot)
	case opNetwork:
		var value []string
		for _, nic := range m.Interfaces {
			for i, ip := range slices.Concat(nic.Private, nic.Public) {
				value = append(value, fmt.Sprint(ip, " ", i >= len(nic.Private)))
			}
		}
		return value
	case opTags:
		return tagsValue(m.Tags)
	case opUserData:
		return bytesValue(m.UserData)
	case opSSHKeys:
		return m.SSHKeys
	}
	return nil
}

func instanceValue(id, hostname, kind, account, zone string, spot bool) []string {
	value := slices.DeleteFunc([]string{id, hostname, kind, account, zone}, func(s string) bool { return s == "" })
	if spot {
		value = append(value, "spot")
	}
	return value
}

func tagsValue(tags map[string]string) []string {
	var value []string
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		value = append(value, key+"="+tags[key])
	}
	return value
}

func bytesValue(data []byte) []string {
	if len(data) == 0 {
		return nil
	}
	return []string{string(data)}
}

// takeEvents returns a copy, and wipes what it was given.
func takeEvents(events []imds.Event) []imds.Event {
	taken := slices.Clone(events)
	for i, e := range events {
		taken[i].Resources, taken[i].Raw = slices.Clone(e.Resources), nil
		clear(e.Resources)
		clear(e.Raw)
	}
	clear(events)
	return taken
}

// A watch is one watcher's experience.
type watch struct {
	watchPlan
	from, ended time.Duration
	updates     []update
	final       error
}

func (w *watch) reads(f feed) bool { return w.feeds == nil || slices.Contains(w.feeds, f.name) }

type update struct {
	imds.Update
	at time.Duration
}

func (w *world) addWatch(plan watchPlan) *watch {
	watcher := &watch{watchPlan: plan, ended: never}
	w.edit(func(r *record) { watcher.from, r.watches = r.now(), append(r.watches, watcher) })
	return watcher
}

func (w *world) watch(ctx context.Context, watcher *watch) {
	defer w.notePanic()
	var final error
	turns := 0
	for u, err := range w.client.Watch(ctx, &imds.WatchOptions{Feeds: watcher.feeds, Foreign: watcher.foreign, Resync: watcher.resync}) {
		if final = err; err != nil {
			continue // it must be the last
		}
		u.Pending, u.Added, u.Changed, u.Removed = takeEvents(u.Pending), takeEvents(u.Added), takeEvents(u.Changed), takeEvents(u.Removed)
		w.edit(func(r *record) { watcher.updates = append(watcher.updates, update{u, r.now()}) })
		if turns++; turns == watcher.turns {
			break
		}
		select {
		case <-time.After(watcher.body):
		case <-ctx.Done():
		}
	}
	w.edit(func(r *record) { watcher.ended, watcher.final = r.now(), final })
}
