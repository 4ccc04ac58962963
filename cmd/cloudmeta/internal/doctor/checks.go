package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/azure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/openstack"
	"github.com/cloudmeta/cloudmeta/openstack/configdrive"
)

// The checks, besides one for each feed.
const (
	checkDetection   = "detection"
	checkConnect     = "connect"
	checkToken       = "token"
	checkDrive       = "config drive"
	checkIdentity    = "identity"
	checkAddresses   = "addresses"
	checkCredentials = "credentials"
)

// slowAnswer is twice the time that the AWS SDK for Go allows an answer.
const slowAnswer = time.Second

// A trial is a check under way.
type trial struct {
	name     string
	start    time.Time
	ctx      context.Context
	recorder *recorder
}

// begin starts a check. Its context ends with ctx, or sooner if it keeps failing.
func (x *exam) begin(ctx context.Context, name string) trial {
	t := trial{name: name, start: time.Now(), recorder: new(recorder)}
	t.recorder.onConnect = func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		if !x.connected {
			x.connected = true
			x.addLocked(Check{Name: checkConnect, Status: OK, Detail: x.address()}, time.Since(t.start))
		}
	}
	t.ctx, t.recorder.giveUp = context.WithCancel(t.recorder.attach(ctx))
	return t
}

func (x *exam) address() string {
	if x.client != nil && x.client.Health().Endpoint != "" {
		return x.client.Health().Endpoint
	}
	if x.client == nil && x.endpoint() != "" {
		return x.endpoint()
	}
	return "the metadata address"
}

func (x *exam) neverConnected(start time.Time) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.connected {
		x.addLocked(Check{Name: checkConnect, Status: Fail, Detail: "none made to " + x.address()}, time.Since(start))
	}
}

// pass ends a check that got its answer, with a warning if there is one or if the
// answer was hard to get.
func (x *exam) pass(t trial, detail string, warning *Finding) {
	e := t.recorder.snapshot()
	switch failures := e.failures(); {
	case warning != nil, x.selfThrottled(e):
	case len(failures) > 0:
		warning = flaky(describe(failures))
		detail += ", after " + term.Count(len(failures), "failure")
	case e.slowest() >= slowAnswer:
		warning = flaky(fmt.Sprintf("%s: a request took %s", t.name, term.Duration(e.slowest())))
	}
	c := Check{Name: t.name, Status: OK, Detail: detail, finding: warning}
	if warning != nil {
		c.Status = Warn
	}
	x.add(c, e.slowest())
}

// fail ends a check that got no usable answer.
func (x *exam) fail(t trial, err error) {
	e, took := t.recorder.snapshot(), time.Since(t.start)
	if x.selfThrottled(e) {
		x.skip(t.name, "the doctor's own requests used up the rate limit; --provider openstack sends fewer")
		return
	}
	f, detail := x.diagnose(t.name, err, e, took)
	x.add(Check{Name: t.name, Status: Fail, Detail: detail, finding: f}, took)
}

// token reports whether AWS will take reads, with a token or without.
func (x *exam) token(ctx context.Context) bool {
	// The client knows of the hop limit after 0.75 s, but tells a caller only at that
	// caller's deadline. So a hasty read waits for the token beside the patient one.
	const path, haste = "/latest/meta-data/instance-id", 1500 * time.Millisecond
	t := x.begin(ctx, checkToken)
	failed := make(chan error, 2)
	go func() {
		if _, err := x.client.Get(t.ctx, path); err != nil {
			failed <- err
		}
	}()
	go func() {
		ctx, cancel := context.WithTimeout(t.ctx, haste)
		defer cancel()
		if _, err := x.client.Get(ctx, path); errors.Is(err, aws.ErrHopLimit) {
			failed <- err
		}
	}()
	select {
	case <-x.tokenSettled:
	case err := <-failed:
		if len(x.tokenSettled) == 0 { // or else it was the read that failed
			x.fail(t, err)
			return false
		}
	}
	if e := t.recorder.snapshot(); !e.has(http.MethodPut, http.StatusOK) {
		x.add(Check{Name: t.name, Status: Warn, Detail: "none given; IMDSv1 is in use", finding: imdsv1(e)}, time.Since(t.start))
	} else {
		x.pass(t, "IMDSv2", nil)
	}
	return true
}

func (x *exam) identity(t trial) imds.Instance {
	instance, err := x.client.Instance(t.ctx)
	if err != nil {
		x.fail(t, err)
		return imds.Instance{}
	}
	facts := []string{instance.Type, instance.Region}
	if instance.Spot {
		facts = append(facts, "Spot")
	}
	if facts = slices.DeleteFunc(facts, func(fact string) bool { return fact == "" }); len(facts) == 0 {
		facts = []string{"read"}
	}
	x.pass(t, strings.Join(facts, ", "), nil)
	return instance
}

func (x *exam) addresses(t trial) {
	network, err := x.client.Network(t.ctx)
	switch {
	case x.Cloud == imds.OpenStack && imds.ErrorKind(err) == "not_found":
		x.pass(t, "the service lists none", nil)
	case err != nil:
		x.fail(t, err)
	default:
		all := len(network.Addresses)
		private := len(slices.DeleteFunc(network.Addresses, func(a imds.Address) bool { return a.Public }))
		x.pass(t, fmt.Sprintf("%d private, %d public", private, all-private), nil)
	}
}

// credentials returns an error only for a wrong choice of identity or scope.
func (x *exam) credentials(t trial) error {
	creds, err := x.client.Credentials(t.ctx, &x.Credentials)
	seen := describe(t.recorder.snapshot().attempts)
	switch {
	case errors.Is(err, imds.ErrInvalid):
		return err
	case errors.Is(err, imds.ErrNoIdentity):
		x.pass(t, "no identity is attached", noIdentity(x.Cloud, seen))
	case errors.Is(err, azure.ErrSeveralIdentities):
		x.pass(t, "several identities, and none chosen", severalIdentities(seen))
	case err != nil:
		x.fail(t, err)
	case time.Until(creds.Expires) <= 0:
		detail := "expired " + term.Relative(creds.Expires)
		x.pass(t, detail, expiredKeys("the keys that were served "+detail))
	default:
		x.pass(t, "issued; they expire "+term.Relative(creds.Expires), nil)
	}
	return nil
}

func (x *exam) feed(t trial) {
	// The client confirms an idle feed's 404 with a path of the identity, and one
	// feed, whichever comes first, sends that request for all.
	t.recorder.aside = map[imds.Cloud]string{
		imds.AWS: "/latest/dynamic/instance-identity/document",
		imds.GCP: "/computeMetadata/v1/instance/scheduling/preemptible",
	}[x.Cloud]
	events, err := x.client.Events(t.ctx, &imds.EventsOptions{Feeds: []string{t.name}})
	var pending []string
	var warning *Finding
	for _, e := range events {
		pending = append(pending, term.Event(e))
		if e.Kind.Disruptive() && warning == nil {
			warning = eventPending(t.name + ": " + term.Event(e))
		}
	}
	switch {
	case err != nil:
		x.fail(t, err)
		if warning != nil {
			x.add(Check{Name: "events", Status: Warn, Detail: pending[0], finding: warning}, 0)
		}
	case len(pending) > 1:
		x.pass(t, fmt.Sprintf("%s, and %d more", pending[0], len(pending)-1), warning)
	case len(pending) == 1:
		x.pass(t, pending[0], warning)
	default:
		x.pass(t, "no events", nil)
	}
}

const noDrive = "none found"

// drive returns the instance that the config drive describes, if it can be read.
func (x *exam) drive(ctx context.Context) (instance imds.Instance) {
	start := time.Now()
	c, err := x.Open(imds.OpenStack, openstack.SourceDrive, x.Options)
	if err == nil {
		defer c.Close()
		instance, err = c.Instance(ctx)
	}
	check, onlySource := Check{Name: checkDrive, Status: OK, Detail: "readable"}, x.Source == openstack.SourceDrive
	switch {
	case err == nil:
	case errors.Is(err, configdrive.ErrNoDrive) && !onlySource:
		if check.Detail = noDrive; x.endpoint() != "" {
			check.Detail = noDrive + " (not sought with an endpoint)"
		}
	default:
		check.Status, check.Detail = Warn, cause(err)
		check.finding = driveUnreadable(err)
		if onlySource {
			check.Status, check.finding.kind = Fail, failure.Of(err).Kind
		}
	}
	x.add(check, time.Since(start))
	return instance
}
