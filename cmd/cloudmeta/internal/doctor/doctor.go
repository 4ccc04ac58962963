// Package doctor tests each layer between a program and its metadata, and says
// what is likely wrong.
package doctor

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/openstack"
)

// Config says what to examine, and how.
type Config struct {
	// Cloud is empty if it is to be detected.
	Cloud imds.Cloud
	// Detect and Open make a client, for an unknown cloud and for a known one.
	Detect func(context.Context, imds.Options) (*imds.Client, error)
	Open   func(imds.Cloud, openstack.Source, imds.Options) (*imds.Client, error)

	Options     imds.Options
	Source      openstack.Source
	Credentials imds.CredentialsOptions
	SkipEvents  bool
	// Patience is how long the checks wait for a silent service. Zero leaves that
	// to the context.
	Patience time.Duration

	// OnCheck hears of each check as it finishes, one at a time. OnNote hears of
	// what the user should know before the checks go on.
	OnCheck func(Check)
	OnNote  func(string)
}

// An exam is one run of the doctor.
type exam struct {
	Config
	client *imds.Client
	named  bool // the user chose the cloud
	probed bool // detection sent requests

	tokenSettled chan struct{} // has a value once the client may send reads

	mu        sync.Mutex
	checks    []Check
	order     []string // of the checks' names, from the lowest layer up
	sent      int      // requests that have ended
	connected bool
	ended     bool
}

// Run examines the machine. Its error is a wrong setting, or an interruption.
func Run(ctx context.Context, config Config) (Report, error) {
	x := &exam{Config: config, tokenSettled: make(chan struct{}, 1), order: []string{checkDetection, checkConnect, checkToken, checkDrive}}
	x.instrument()
	err := x.examine(ctx)
	if imds.ErrorKind(ctx.Err()) == failure.KindCanceled {
		err = ctx.Err()
	}
	return x.report(), err
}

// instrument makes the client tell all, and hide nothing behind a breaker.
func (x *exam) instrument() {
	outer := x.Options.Trace
	x.Options.BreakAfter = -1
	x.Options.Trace = &imds.Trace{
		Attempt: func(ctx context.Context, a imds.Attempt) {
			x.mu.Lock()
			x.sent++
			x.mu.Unlock()
			record(ctx, a)
			if outer != nil && outer.Attempt != nil {
				outer.Attempt(ctx, a)
			}
		},
		Refresh: func(_ context.Context, r imds.Refresh) {
			if r.Op == "session" && r.Err == nil {
				select {
				case x.tokenSettled <- struct{}{}:
				default:
				}
			}
		},
	}
}

func (x *exam) examine(ctx context.Context) error {
	if found, err := x.detect(ctx); !found {
		return err
	}
	defer x.client.Close()
	if x.Patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, x.Patience)
		defer cancel()
	}

	var running sync.WaitGroup
	defer running.Wait()
	var fromDrive, fromService imds.Instance
	if x.Cloud == imds.OpenStack {
		if x.Source == openstack.SourceHTTP {
			x.skip(checkDrive, "--source http")
		} else {
			running.Go(func() { fromDrive = x.drive(ctx) })
		}
		if x.Source == openstack.SourceDrive {
			x.skip("metadata service", "--source drive")
			return nil
		}
	}

	start := time.Now()
	defer x.neverConnected(start)
	if x.Cloud == imds.AWS && !x.token(ctx) {
		x.skip("reads and events", "they need the token")
		return nil
	}
	x.expect(checkIdentity, checkAddresses, checkCredentials)
	identity := x.begin(ctx, checkIdentity)
	addresses := x.begin(ctx, checkAddresses)
	if x.Cloud == imds.OpenStack {
		// Both start from one shared request, which only one of them would see.
		addresses.ctx, addresses.recorder = identity.ctx, identity.recorder
	}
	running.Go(func() { fromService = x.identity(identity) })
	running.Go(func() { x.addresses(addresses) })
	var invalid error
	if x.Cloud != imds.OpenStack {
		running.Go(func() { invalid = x.credentials(x.begin(ctx, checkCredentials)) })
	}
	for _, feed := range x.client.Health().Feeds {
		x.expect(feed.Name)
		if x.SkipEvents {
			x.skip(feed.Name, "--no-events")
		} else {
			running.Go(func() { x.feed(x.begin(ctx, feed.Name)) })
		}
	}
	running.Wait()
	if fromDrive.ID != "" && fromService.ID != "" && !strings.EqualFold(fromDrive.ID, fromService.ID) {
		x.add(Check{Name: "sources", Status: Fail, Detail: "they describe different instances", finding: sourcesDiffer()}, 0)
	}
	return invalid
}

// detect reports whether there is a cloud, and if so makes the client for it.
func (x *exam) detect(ctx context.Context) (found bool, _ error) {
	start, r, how := time.Now(), new(recorder), "as named"
	var err error
	if x.named = x.Cloud != ""; !x.named {
		var c *imds.Client
		if c, err = x.Detect(r.attach(ctx), x.Options); err == nil {
			x.Cloud = c.Cloud()
			_ = c.Close()
		}
		x.probed = r.snapshot().dialed
		switch named := imds.ParseCloud(os.Getenv("CLOUDMETA_PROVIDER")); {
		case named == x.Cloud:
			x.named, how = true, "from CLOUDMETA_PROVIDER"
		case x.probed:
			how = "by probing"
		default:
			how = "from the machine's firmware or drive"
		}
	}
	if err == nil {
		options := x.Options
		if x.Cloud == imds.Azure {
			// Of the VM's five a second, the events check takes two, and one is left for
			// a handler that may be running.
			options.Rate = &imds.Rate{Requests: 2, Per: time.Second}
		}
		// The drive is a check of its own, and must not cover for the service.
		x.client, err = x.Open(x.Cloud, openstack.SourceHTTP, options)
	}
	if err != nil {
		if kind := failure.Of(err).Kind; kind == failure.KindUsage || kind == failure.KindCanceled {
			return false, err
		}
		f, detail := x.undetected(err, r.snapshot(), time.Since(start))
		x.add(Check{Name: checkDetection, Status: Fail, Detail: detail, finding: f}, time.Since(start))
		x.skip("all other layers", "they need the cloud's name")
		return false, nil
	}
	x.add(Check{Name: checkDetection, Status: OK, Detail: string(x.Cloud) + ", " + how}, time.Since(start))

	select {
	case <-x.tokenSettled: // detection's own token
	default:
	}
	if x.Cloud == imds.Azure {
		if !x.SkipEvents {
			x.OnNote("asking for Azure's scheduled events switches them on for this VM for 24 hours; --no-events leaves them alone")
		}
		if x.probed {
			x.outlastProbes(ctx)
		}
	}
	return true, nil
}

// outlastProbes lets detection's requests leave the window of Azure's rate limit,
// so that the doctor does not diagnose itself.
func (x *exam) outlastProbes(ctx context.Context) {
	select {
	case <-time.After(1050 * time.Millisecond):
	case <-ctx.Done():
	}
}

// selfThrottled reports whether the doctor's own requests may have used up the
// allowance that Neutron's limit gives for ten seconds.
func (x *exam) selfThrottled(e evidence) bool {
	const allowance = 10
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.Cloud == imds.OpenStack && x.probed && x.sent > allowance &&
		e.has(http.MethodGet, http.StatusTooManyRequests) && e.has(http.MethodGet, http.StatusOK)
}

// endpoint returns the address that the user chose, if any.
func (x *exam) endpoint() string {
	return strings.TrimSpace(cmp.Or(x.Options.Endpoint, os.Getenv("CLOUDMETA_ENDPOINT"),
		os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"), os.Getenv("GCE_METADATA_HOST")))
}

func (x *exam) expect(names ...string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.order = append(x.order, names...)
}

func (x *exam) add(c Check, took time.Duration) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.addLocked(c, took)
}

func (x *exam) addLocked(c Check, took time.Duration) {
	if x.ended {
		return // a connection can complete after its request was given up
	}
	c.DurationMS = term.Milliseconds(took)
	x.checks = append(x.checks, c)
	x.OnCheck(c)
}

func (x *exam) skip(name, why string) { x.add(Check{Name: name, Status: Skipped, Detail: why}, 0) }

func (x *exam) report() Report {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.ended = true
	layer := func(c Check) int {
		if i := slices.Index(x.order, c.Name); i >= 0 {
			return i
		}
		return len(x.order)
	}
	slices.SortStableFunc(x.checks, func(a, b Check) int { return layer(a) - layer(b) })

	r := Report{Cloud: x.Cloud, Verdict: "healthy", Findings: []Finding{}, Checks: x.checks}
	var failures, warnings []Finding
	for _, c := range x.checks {
		if c.Status == Skipped {
			r.NotChecked = append(r.NotChecked, c.Name+" ("+c.Detail+")")
		}
		if c.finding == nil {
			continue
		}
		list := &failures
		if c.finding.kind == "" {
			list = &warnings
		}
		if !slices.ContainsFunc(*list, func(f Finding) bool { return f.Verdict == c.finding.Verdict }) {
			*list = append(*list, *c.finding)
		}
	}
	r.Healthy = failures == nil
	r.Findings = append(r.Findings, x.conclude(failures, warnings)...)
	if len(r.Findings) > 0 {
		r.Verdict = r.Findings[0].Verdict
	}
	if x.find(checkCredentials).Status == OK {
		r.NotChecked = append(r.NotChecked, "what the credentials are allowed to do")
	}
	if r.Healthy {
		r.NotChecked = append(r.NotChecked, "faults that come and go (see cloudmeta probe)")
	}
	r.NotChecked = append(r.NotChecked, "the view from other containers", "anything but metadata, such as DNS or the kubelet")
	return r
}

func (x *exam) find(name string) Check {
	if i := slices.IndexFunc(x.checks, func(c Check) bool { return c.Name == name }); i >= 0 {
		return x.checks[i]
	}
	return Check{}
}

// conclude weighs the checks' findings against each other.
func (x *exam) conclude(failures, warnings []Finding) []Finding {
	identity, drive := x.find(checkIdentity), x.find(checkDrive)
	if identity.Status != Fail {
		return append(failures, warnings...)
	}
	if identity.finding.Verdict == verdictWrongCloud {
		// Where the identity itself is a 404, another 404 proves nothing more.
		echo := func(f Finding) bool { return f.from404 }
		failures, warnings = slices.DeleteFunc(failures, echo), slices.DeleteFunc(warnings, echo)
	}
	// With the whole service in trouble, a silent feed needs no theory of its own.
	failures = slices.DeleteFunc(failures, func(f Finding) bool { return f.Verdict == verdictEventsSlow })
	if drive.Name == "" || drive.Status == Skipped || identity.finding.Verdict == verdictThrottled {
		return append(failures, warnings...)
	}
	return append([]Finding{serviceDown(drive, *identity.finding)}, failures...)
}
