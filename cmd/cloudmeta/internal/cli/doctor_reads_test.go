package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

// Each path that any read asks for is broken in turn.
func TestDoctorPassesNoMachineWhoseReadsFail(t *testing.T) {
	for name, effect := range map[string]imdstest.Effect{
		"500": imdstest.Status(500), "403": imdstest.Status(403), "404": imdstest.Status(404), "html": imdstest.HTML(), "hang": imdstest.Hang(),
	} {
		t.Run(name, func(t *testing.T) {
			onEach(t, allClouds, func(t *testing.T, n *node, cloud string) {
				reads := []string{"instance", "network", "tags", "user-data", "ssh-keys", "credentials", "events", "attest"}
				if cloud == "gcp" {
					reads[len(reads)-1] += " --audience a"
				}
				readers := make(map[string][]string) // by path
				for _, read := range reads {
					n.ClearRequests()
					n.run(read)
					for _, r := range n.Requests() {
						readers[r.Path] = append(readers[r.Path], read)
					}
				}
				failed := 0
				for path, reads := range readers {
					heal := n.inject(effect, path)
					for _, read := range reads {
						// Exits 4 to 6 are faults, as opposed to the absence of a thing.
						if r := n.run(read); r.code >= 4 && r.code <= 6 {
							failed++
							if report := n.run("doctor"); report.code == 0 || strings.Contains(report.stdout, "[inconclusive]") {
								report.fatalf("with %s broken, %s says: %s", path, read, r.stderr)
							}
							break
						}
					}
					heal()
				}
				require.NotZero(t, failed)
			})
		})
	}
}

func TestDoctorChecksEveryRead(t *testing.T) {
	onEach(t, allClouds, func(_ *testing.T, n *node, _ string) {
		n.diagnoses("", "healthy", 0).says("ok tags", "ok user data", "ok SSH keys").omits("team", "ssh-")
		n.Update(func(m *imdstest.Machine) { m.Tags, m.UserData, m.SSHKeys = nil, nil, nil })
		n.diagnoses("", "healthy", 0).matches(`ok +user data .* none`)
	})
	for _, tt := range []struct{ cloud, path, wantRow string }{
		{cloud: "aws", path: "/tags/instance/team", wantRow: "FAIL tags"},
		{cloud: "aws", path: "/user-data", wantRow: "FAIL user data"},
		{cloud: "aws", path: "/public-keys", wantRow: "FAIL SSH keys"},
		{cloud: "azure", path: "/attested", wantRow: "FAIL attestation"},
		{cloud: "gcp", path: "/identity", wantRow: "FAIL attestation"},
		{cloud: "openstack", path: "/user_data", wantRow: "FAIL user data"},
	} {
		on(t, tt.wantRow, tt.cloud, func(_ *testing.T, n *node) {
			n.inject(imdstest.Status(500), tt.path)
			n.diagnoses("", "server_error", 5).says(tt.wantRow).omits("team")
		})
	}
	on(t, "a slow service", "aws", func(_ *testing.T, n *node) {
		n.inject(imdstest.Delay(1100*time.Millisecond), "")
		n.run("doctor").exits(0).says("[flaky]").omits("FAIL")
	})
}

func TestDoctorOnOpenStackWithNoAddress(t *testing.T) {
	on(t, "openstack", "openstack", func(_ *testing.T, n *node) {
		withAddresses := n.driveDir()
		n.Update(func(m *imdstest.Machine) { m.OpenStack.DHCP = true })
		n.inject(imdstest.Status(404), "/latest/meta-data")
		n.run("network").exits(3)
		n.diagnoses("", "no_address", 3).says("FAIL addresses")
		n.run("network --config-drive", withAddresses).exits(0)
		n.diagnoses("--config-drive "+withAddresses, "healthy", 0).says("the config drive does")
		n.mountDrive()
		n.diagnoses("--source drive", "no_address", 3)
	})
}

func TestDoctorChecksEveryReadOfTheDrive(t *testing.T) {
	on(t, "openstack", "openstack", func(t *testing.T, n *node) {
		dir := n.driveDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "openstack/latest/network_data.json"), []byte("{"), 0o600))
		n.diagnoses("--config-drive "+dir, "drive_unreadable", 0).says("addresses:", "network_data.json: malformed")
		n.diagnoses("--source drive --config-drive "+dir, "drive_unreadable", 6)
	})
}

func TestDoctorSkipsWhatACloudLacks(t *testing.T) {
	p := stratus()
	p.Credentials = func(context.Context, *imds.Conn, imds.CredentialsOptions) (imds.Credentials, error) {
		return imds.Credentials{}, errors.ErrUnsupported
	}
	p.UserData = func(context.Context, *imds.Conn) ([]byte, error) { return nil, errors.ErrUnsupported }
	p.Feeds[0].Poll = func(context.Context, *imds.Conn) ([]imds.Event, error) { return nil, errors.ErrUnsupported }
	onStratus(t, "unsupported", p, func(_ *testing.T, n *node) {
		n.run("doctor").exits(0).says("skip credentials", "skip user data", "skip reclaim", "Metadata is healthy").omits("SSH keys", "Warning")
	})

	// With a feed that works beside it, the lack of one makes every read of events fail.
	p.Feeds = append(p.Feeds, imds.Feed{Name: "other", Poll: stratus().Feeds[0].Poll})
	onStratus(t, "one of two feeds", p, func(_ *testing.T, n *node) {
		n.run("events").exits(5)
		n.run("doctor").exits(7).says("FAIL reclaim", "[read_failed]")
	})
}

func TestDoctorPutsTheMostUrgentFirst(t *testing.T) {
	for cloud, reboot := range map[string]string{"aws": "system-reboot", "azure": "Reboot", "gcp": "TERMINATE_ON_HOST_MAINTENANCE"} {
		on(t, cloud, cloud, func(_ *testing.T, n *node) {
			n.Update(func(m *imdstest.Machine) { m.Identities = nil })
			n.publish(imdstest.Event{Code: reboot, NotBefore: time.Now().Add(15 * time.Minute)})
			n.preempt(30 * time.Second)
			n.run("doctor").exits(0).matches(`(?s)Evidence: +[\w-]+: preempt.*(reboot|stop).*no_identity`)
			n.run("doctor -o json").has("verdict", "event_pending")
		})
	}
	on(t, "before a fault", "aws", func(_ *testing.T, n *node) {
		n.inject(imdstest.Status(500), "/user-data")
		n.publish(imdstest.Event{Code: "system-reboot", NotBefore: time.Now().Add(48 * time.Hour)})
		n.diagnoses("", "server_error", 5).matches(`(?s)server_error.*event_pending`)
		n.preempt(2 * time.Minute)
		n.run("doctor -o json").exits(5).has("findings.0.verdict", "event_pending").has("verdict", "server_error").has("error.kind", "unavailable")
		n.run("doctor").matches(`(?s)Warning: .*event_pending.*Verdict: .*server_error`)
	})
}

func TestAPathInTheEndpointIsTheCause(t *testing.T) {
	onEach(t, allClouds, func(t *testing.T, n *node, cloud string) {
		check := func(flags string) {
			n.run("instance " + flags).complains(`the endpoint has the path "/latest"`)
			n.run("doctor -o json "+flags).has("verdict", "endpoint_path").has("healthy", false).has("findings.#", 1).says("/latest")
		}
		check("--endpoint http://imds.test/latest")
		check("--endpoint imds.test/latest/ --provider " + cloud)
		if cloud == "aws" {
			t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://imds.test/latest")
			check("")
		}
	})
	on(t, "not if nothing answers", "aws", func(_ *testing.T, n *node) {
		n.inject(imdstest.Refuse(), "")
		n.diagnoses("--endpoint imds.test/latest", "connection_refused", 5)
	})
}

func TestDoctorBlamesTheRightThing(t *testing.T) {
	on(t, "credentials without an identity", "aws", func(_ *testing.T, n *node) {
		n.inject(imdstest.Status(404), "/instance-identity/")
		n.diagnoses("", "credentials_only", 3).says("ok credentials").omits("wrong_cloud")
	})
	on(t, "not its own retries", "azure", func(_ *testing.T, n *node) {
		n.inject(imdstest.Status(502), "")
		n.diagnoses("", "server_error", 5).omits("[throttled]")
	})
}

func TestDoctorOnUnusualMachines(t *testing.T) {
	on(t, "Azure China", "azure", func(_ *testing.T, n *node) {
		wrapped := tb.SSHKey[:64] + "\r\n" + tb.SSHKey[64:] + "\r\n" // as Azure writes a key that it generates
		n.Update(func(m *imdstest.Machine) { m.Azure.Environment, m.SSHKeys = "AzureChinaCloud", []string{wrapped} })
		n.diagnoses("", "healthy", 0).says("ok credentials", "1 key")
	})
	on(t, "empty user data", "openstack", func(_ *testing.T, n *node) {
		n.inject(imdstest.Respond(200, ""), "user_data")
		n.diagnoses("", "healthy", 0).matches(`ok +user data .* none`).within(0)
	})
	on(t, "a credential server", "aws", func(t *testing.T, n *node) {
		tb.ServeOnlyCredentials(n.Server)
		n.hideFirmware()
		t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://imds.test")
		n.diagnoses("", "credentials_only", 3).says("ok credentials", "fine as it is").omits("Warning", "Also")
	})
	on(t, "a sidecar", "gcp", func(_ *testing.T, n *node) {
		n.inject(imdstest.Proxy(404), "")
		n.diagnoses("", "wrong_cloud", 3).says("sidecar").omits("no_identity", "keys_hidden")
	})
	onEach(t, allClouds, func(_ *testing.T, n *node, _ string) {
		n.inject(imdstest.Proxy(502), "")
		n.run("doctor").exits(5).says("[server_error]", "sidecar").omits("[throttled]")
	})
}
