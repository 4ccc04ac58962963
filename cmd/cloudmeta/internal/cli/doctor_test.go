package cli

import (
	"io/fs"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/release"
)

// diagnoses runs the doctor in both formats, and returns the text.
func (n *node) diagnoses(flags, verdict string, code int) result {
	n.t.Helper()
	m := n.Machine()
	private := []string{m.ID, m.Account, m.Hostname, m.Interfaces[0].MAC, m.Interfaces[0].Private[0].String(), m.Interfaces[0].Public[0].String()}
	for _, identity := range m.Identities {
		private = append(private, identity.Name, identity.ClientID)
	}
	r := n.run("doctor -o json "+flags).exits(code).has("verdict", verdict).has("healthy", code == 0).omits(private...).within(8 * time.Second)
	if verdict != "healthy" {
		for _, key := range []string{"summary", "evidence", "cause", "fix"} {
			if text, _ := r.at("findings.0." + key).(string); text == "" {
				r.fatalf("want a finding with its %s", key)
			}
		}
	}
	return n.run("doctor "+flags).exits(code).says("Verdict:", verdict, "Not checked:").omits(private...).omits("canceled").fits80Columns()
}

func TestDoctorHealthy(t *testing.T) {
	onEach(t, allClouds, func(t *testing.T, n *node, cloud string) {
		n.diagnoses("", "healthy", 0).within(2*time.Second).says("firmware", "ok connect", "ok identity", "ok addresses", map[string]string{
			"aws": "ok autoscaling", "azure": "ok scheduled-events", "gcp": "ok upcoming-maintenance", "openstack": "ok config drive",
		}[cloud])
		for _, r := range n.Requests() {
			if r.RateLimited {
				t.Errorf("%s was throttled", r.Path)
			}
		}
		n.hideFirmware()
		n.diagnoses("", "healthy", 0).says("by probing")
	})
	on(t, "Neutron's limit", "openstack", func(_ *testing.T, n *node) {
		n.Update(func(m *imdstest.Machine) { m.OpenStack = imdstest.OpenStackSettings{RateLimited: true, DHCP: true} })
		n.diagnoses("", "healthy", 0).omits("skip")
		n.hideFirmware()
		n.diagnoses("", "healthy", 0)
	})
	on(t, "beside a handler", "azure", func(_ *testing.T, n *node) {
		handler := make(chan result)
		go func() { handler <- n.run("watch --timeout 40s") }()
		time.Sleep(2500 * time.Millisecond)
		n.diagnoses("", "healthy", 0)
		<-handler
	})
	on(t, "Azure's events", "azure", func(t *testing.T, n *node) {
		n.diagnoses("--no-events", "healthy", 0).says("scheduled-events (--no-events)").omits("switches")
		for _, r := range n.Requests() {
			if strings.Contains(r.Path, "scheduledevents") {
				t.Error("events were asked for")
			}
		}
		n.run("doctor").complains("switches them on")
	})
}

// TestDoctorFaults has the faults that look the same on every cloud.
func TestDoctorFaults(t *testing.T) {
	for _, test := range []struct {
		verdict  string
		effect   imdstest.Effect
		wantExit int
	}{
		{verdict: "connection_refused", effect: imdstest.Refuse(), wantExit: 5},
		{verdict: "connect_timeout", effect: imdstest.Blackhole(), wantExit: 5},
		{verdict: "connection_reset", effect: imdstest.Reset(), wantExit: 5},
		{verdict: "silent", effect: imdstest.Hang(), wantExit: 5},
		{verdict: "throttled", effect: imdstest.Throttle(0), wantExit: 5},
		{verdict: "throttled", effect: imdstest.Throttle(time.Minute), wantExit: 5},
		{verdict: "server_error", effect: imdstest.Status(500), wantExit: 5},
		{verdict: "malformed", effect: imdstest.HTML(), wantExit: 6},
	} {
		t.Run(test.verdict, func(t *testing.T) {
			onEach(t, allClouds, func(_ *testing.T, n *node, cloud string) {
				n.inject(test.effect, "")
				if cloud == "openstack" && test.verdict != "throttled" {
					n.diagnoses("", "no_source", test.wantExit).says(test.verdict)
				} else {
					n.diagnoses("", test.verdict, test.wantExit).says("Likely").omits("events_slow")
				}
				if cloud == "azure" && (test.verdict == "throttled" || test.verdict == "connection_reset") {
					n.diagnoses("--endpoint imds.test", test.verdict, test.wantExit) // Its own 429 shows what it is.
					return
				}
				// With no firmware to go by, the probes are the evidence.
				n.diagnoses("--endpoint imds.test", test.verdict, test.wantExit).within(2 * time.Second).says("--provider")
			})
		})
	}
}

func TestDoctorVerdicts(t *testing.T) {
	edit := func(f func(*imdstest.Machine)) func(*node) { return func(n *node) { n.Update(f) } }
	fault := func(f imdstest.Fault) func(*node) { return func(n *node) { n.Inject(f) } }
	offCloud := func(effect imdstest.Effect) func(*node) {
		return func(n *node) {
			n.hideFirmware()
			n.inject(effect, "")
		}
	}
	allowV1 := func(f imdstest.Fault) func(*node) {
		return func(n *node) {
			n.Update(func(m *imdstest.Machine) { m.AWS.AllowIMDSv1 = true })
			n.Inject(f)
		}
	}
	refusePUT := imdstest.Fault{Effect: imdstest.Status(403), Method: http.MethodPut}
	noIdentity := edit(func(m *imdstest.Machine) { m.Identities = nil })
	for _, test := range []struct {
		verdict, cloud, flags string
		setup                 func(*node)
		wantExit              int
		wantText              string
	}{
		{
			verdict: "not_on_cloud", cloud: "aws",
			setup:    offCloud(imdstest.Blackhole()),
			wantExit: 8, wantText: "took no connection",
		},
		{
			verdict: "not_on_cloud", cloud: "aws",
			setup:    offCloud(imdstest.Refuse()),
			wantExit: 8, wantText: "connection refused",
		},
		{
			verdict: "not_on_cloud", cloud: "aws",
			setup:    offCloud(imdstest.Status(404)),
			wantExit: 8, wantText: "something answers",
		},
		{
			verdict: "not_on_cloud", cloud: "aws",
			setup:    offCloud(imdstest.HTML()),
			wantExit: 8, wantText: "something answers",
		},
		{
			verdict: "not_on_cloud", cloud: "aws",
			setup:    func(n *node) { n.host["sys/class/dmi/id/sys_vendor"].Data = []byte("Vultr") },
			wantExit: 8, wantText: "Vultr",
		},
		{
			verdict: "disabled", cloud: "aws",
			setup:    func(n *node) { n.t.Setenv("AWS_EC2_METADATA_DISABLED", "true") },
			wantExit: 7, wantText: "AWS_EC2_METADATA_DISABLED",
		},
		{
			verdict: "disabled", cloud: "gcp",
			setup:    func(n *node) { n.t.Setenv("CLOUDMETA_PROVIDER", "none") },
			wantExit: 7, wantText: "CLOUDMETA_PROVIDER",
		},
		{
			verdict: "unreachable", cloud: "gcp",
			setup: func(n *node) {
				n.sys.Transport = transportFunc(func(r *http.Request) (*http.Response, error) {
					httptrace.ContextClientTrace(r.Context()).GetConn(r.URL.Host)
					return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ENETUNREACH}
				})
			},
			wantExit: 5, wantText: "FAIL connect",
		},
		{
			verdict: "inconclusive", cloud: "azure", flags: "--timeout 100ms",
			setup:    fault(imdstest.Fault{Effect: imdstest.Delay(time.Second)}),
			wantExit: 5, wantText: "--timeout",
		},
		{
			verdict: "wrong_cloud", cloud: "openstack", flags: "--provider aws",
			wantExit: 3, wantText: "not as aws does",
		},
		{
			verdict: "wrong_cloud", cloud: "azure", flags: "--provider aws",
			wantExit: 3, wantText: "not as aws does",
		},
		{
			verdict: "token_refused", cloud: "aws",
			setup:    fault(refusePUT),
			wantExit: 4, wantText: "proxy",
		},
		{
			verdict: "switched_off", cloud: "aws",
			setup:    fault(imdstest.Fault{Effect: imdstest.Status(403)}),
			wantExit: 4, wantText: "--http-endpoint enabled",
		},
		{
			verdict: "denied", cloud: "azure",
			setup:    fault(imdstest.Fault{Effect: imdstest.Status(403)}),
			wantExit: 4, wantText: "proxy agent",
		},
		{
			verdict: "imdsv1_fallback", cloud: "aws",
			setup:    allowV1(refusePUT),
			wantExit: 0, wantText: "proxy",
		},
		{
			verdict: "imdsv1_fallback", cloud: "aws",
			setup:    allowV1(imdstest.Fault{Effect: imdstest.HopLimit()}),
			wantExit: 0, wantText: "hop limit",
		},
		{
			verdict: "silent", cloud: "aws",
			setup:    fault(imdstest.Fault{Effect: imdstest.Hang(), Method: http.MethodGet}),
			wantExit: 5, wantText: "ok token",
		},
		{
			verdict: "silent", cloud: "gcp",
			setup:    fault(imdstest.Fault{Effect: imdstest.Hang(), Path: "preempted"}),
			wantExit: 5, wantText: "no eviction notice",
		},
		{
			verdict: "server_error", cloud: "aws",
			setup:    func(n *node) { n.inject(imdstest.Status(500), n.Machine().Identities[0].Name) },
			wantExit: 5, wantText: "security-credentials/*",
		},
		{
			verdict: "service_updating", cloud: "azure",
			setup:    fault(imdstest.Fault{Effect: imdstest.Status(410)}),
			wantExit: 5, wantText: "70 seconds",
		},
		{
			verdict: "no_identity", cloud: "aws",
			setup:    noIdentity,
			wantExit: 0, wantText: "instance profile",
		},
		{
			verdict: "no_identity", cloud: "azure",
			setup:    noIdentity,
			wantExit: 0, wantText: "managed identity",
		},
		{
			verdict: "no_identity", cloud: "gcp",
			setup:    noIdentity,
			wantExit: 0, wantText: "service account",
		},
		{
			verdict: "several_identities", cloud: "azure",
			setup: edit(func(m *imdstest.Machine) {
				m.Identities = []imdstest.Identity{{ClientID: "client-1"}, {ClientID: "client-2"}}
			}),
			wantExit: 0, wantText: "--client-id",
		},
		{
			verdict: "credentials_expired", cloud: "aws",
			setup:    edit(func(m *imdstest.Machine) { m.CredentialLifetime = -time.Hour }),
			wantExit: 0, wantText: "clock",
		},
		{
			verdict: "keys_hidden", cloud: "gcp",
			setup:    edit(func(m *imdstest.Machine) { m.GCP.WorkloadIdentity = true }),
			wantExit: 7, wantText: "hostNetwork",
		},
		{
			verdict: "flaky", cloud: "aws",
			setup:    fault(imdstest.Fault{Effect: imdstest.Delay(time.Second), Path: "document"}),
			wantExit: 0, wantText: "took 1s",
		},
		{
			verdict: "event_pending", cloud: "aws",
			setup:    func(n *node) { n.preempt(2 * time.Minute) },
			wantExit: 0, wantText: "spot: preempt in",
		},
	} {
		on(t, test.verdict, test.cloud, func(_ *testing.T, n *node) {
			if test.setup != nil {
				test.setup(n)
			}
			n.diagnoses(test.flags, test.verdict, test.wantExit).says(test.wantText)
		})
	}
	on(t, "a copy", "gcp", func(_ *testing.T, n *node) {
		n.Inject(imdstest.Fault{Effect: imdstest.Hang(), Path: "/token", Count: 1})
		n.run("doctor").exits(0).says("a request hung", "[flaky]")
	})
	on(t, "a retry", "gcp", func(_ *testing.T, n *node) {
		n.Inject(imdstest.Fault{Effect: imdstest.Status(503), Path: "/token", Count: 1})
		n.run("doctor").exits(0).says("after 1 failure", "[flaky]", "HTTP 503")
	})
	on(t, "an echoed secret", "gcp", func(_ *testing.T, n *node) {
		secret := "ya29." + strings.Repeat("Zm9v", 12)
		n.inject(imdstest.Respond(403, "bad token "+secret+" of ops@example.com"), "")
		n.run("doctor").exits(4).says("bad token").omits("Zm9v", "ops@")
	})
	on(t, "a wrong flag", "aws", func(_ *testing.T, n *node) {
		n.run("doctor --client-id x").exits(2).omits("Verdict")
	})
}

func TestDoctorPrintsChecksAsTheyFinish(t *testing.T) {
	on(t, "gcp", "gcp", func(t *testing.T, n *node) {
		n.inject(imdstest.Hang(), "/token")
		start, printed := time.Now(), map[string]time.Duration{}
		n.sys.Stdout = writerFunc(func(p []byte) {
			if words := strings.Fields(string(p)); len(words) > 1 {
				printed[words[0]+" "+words[1]] = time.Since(start)
			}
		})
		n.run("doctor").exits(5)
		if at, ok := printed["ok preempted"]; !ok || at != 0 || printed["FAIL credentials"] != doctorCheckTimeout {
			t.Errorf("rows came at %v", printed)
		}
	})
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

// A lockedHost has a config drive that this user may not read.
type lockedHost struct{ fs.FS }

func (h lockedHost) Open(name string) (fs.File, error) {
	if strings.HasPrefix(name, "mnt/config") {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrPermission}
	}
	return h.FS.Open(name)
}

func TestDoctorOpenStack(t *testing.T) {
	on(t, "readable drive", "openstack", func(_ *testing.T, n *node) {
		n.mountDrive()
		n.diagnoses("", "healthy", 0).says("readable")
		n.diagnoses("--source http", "healthy", 0).says("config drive (--source http)")
		remove := n.inject(imdstest.Status(503), "")
		n.diagnoses("", "drive_only", 5).says("HTTP 503", "marked stale")
		n.diagnoses("--source drive", "healthy", 0).says("metadata service (--source drive)")
		remove()
		n.Update(func(m *imdstest.Machine) { m.ID = "0b5e7c1a-3f42-4d6e-9a10-00000000beef" })
		n.diagnoses("", "sources_differ", 6)
	})
	on(t, "unreadable drive", "openstack", func(_ *testing.T, n *node) {
		n.sys.Host = lockedHost{n.host}
		n.diagnoses("", "drive_unreadable", 0)
		n.diagnoses("--source drive", "drive_unreadable", 4)
		n.inject(imdstest.Hang(), "")
		n.diagnoses("", "no_source", 5).says("permission denied", "as root", "[silent]")
	})
}

func TestDoctorWhenEveryReadIsNotFound(t *testing.T) {
	onEach(t, "aws gcp", func(_ *testing.T, n *node, cloud string) {
		n.Inject(imdstest.Fault{Effect: imdstest.Status(404), Method: http.MethodGet})
		n.diagnoses("", "wrong_cloud", 3).says("hostNetwork").omits("--provider", "no events")
		n.diagnoses("--provider "+cloud, "wrong_cloud", 3).says("Leave out --provider")
		n.run("doctor -o json").has("findings.#", 1)
		n.run("check events").exits(2).says("unknown")
		n.run("check reachable").exits(1)
		n.run("probe --for 2s").exits(4)
	})
}

func TestDoctorBlamesNoFeedForTheIdentity(t *testing.T) {
	onEach(t, "aws gcp", func(_ *testing.T, n *node, cloud string) {
		n.inject(imdstest.Status(500), map[string]string{"aws": "document", "gcp": "scheduling/preemptible"}[cloud])
		n.diagnoses("", "server_error", 5).says("FAIL identity").omits("warn", "flaky", "Events are unknown")
	})
}

func TestDoctorsReportForASupportTicket(t *testing.T) {
	onEach(t, allClouds, func(_ *testing.T, n *node, _ string) {
		id := n.Machine().ID
		n.run("doctor").exits(0).says("Time: 2000-01-01T00:00:00Z", "Version: "+release.Describe()).omits(id, "Instance ID")
		now := string(formatTime(time.Now()))
		n.run("doctor -o json").has("time", now).has("version", release.Describe()).omits(id, "instance_id")
		n.run("doctor --show-id").says("Instance ID: " + id)
		n.run("doctor --show-id -o json").has("instance_id", id)
		n.inject(imdstest.Status(500), "")
		n.run("doctor --show-id").exits(5).says("Time:", "Instance ID: could not be read")
		n.run("doctor --show-id -o json").has("instance_id", nil)
	})
	on(t, "from the config drive", "openstack", func(_ *testing.T, n *node) {
		n.mountDrive()
		n.inject(imdstest.Status(500), "")
		n.run("doctor --show-id -o json").exits(5).has("instance_id", n.Machine().ID)
	})
}
