package cli

import (
	"testing"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func TestReads(t *testing.T) {
	onEach(t, allClouds, func(_ *testing.T, n *node, cloud string) {
		n.Update(func(m *imdstest.Machine) { m.UserData = []byte("\x1f\x8b\x00 exact\r\n\n") })
		m := n.Machine()
		nic := m.Interfaces[0]
		n.run("detect").exits(0).prints(cloud + "\n")
		n.run("instance").exits(0).says("id "+m.ID, "type "+m.Type).omits("stale")
		n.run("instance ID").prints(m.ID + "\n")
		providerID := n.run("instance -o json").has("cloud", cloud).has("id", m.ID).has("account", m.Account).
			has("spot", m.Spot).has("stale", false).omits(`""`).at("kubernetes.provider_id").(string)
		n.run("instance kubernetes.provider-id").prints(providerID + "\n")
		n.run("instance zone -o json").has("zone", m.Zone).has("id", nil)
		n.run("instance -o env").says("CLOUDMETA_ID='"+m.ID+"'", "CLOUDMETA_KUBERNETES_PROVIDER_ID='"+providerID+"'")
		n.run("network").says(nic.Private[0].String()+" primary 0 "+nic.MAC, nic.Public[0].String()+" public").fits80Columns()
		n.run("network -o json").has("stale", false).has("addresses.1.public", true).has("addresses.0", map[string]any{
			"ip": nic.Private[0].String(), "public": false, "primary": true, "interface": 0.0, "mac": nic.MAC,
		})
		n.run("tags").prints("env=test\nteam=core\n")
		n.run("tags -o json").has("tags.team", "core").has("stale", false)
		n.run("ssh-keys").prints(m.SSHKeys[0] + "\n")
		n.run("user-data").prints(string(m.UserData))
		n.run("user-data -o json").prints(string(m.UserData))
		n.run("get", map[string]string{
			"aws": "latest/meta-data/instance-type", "azure": "/metadata/instance/compute/vmSize",
			"gcp": "/computeMetadata/v1/instance/machine-type", "openstack": "/latest/meta-data/instance-type",
		}[cloud]).exits(0).says(m.Type).omits("\n")

		n.hideFirmware()
		n.run("detect").prints(cloud + "\n")
	})
}

func TestNothingToRead(t *testing.T) {
	onEach(t, allClouds, func(_ *testing.T, n *node, _ string) {
		n.Update(func(m *imdstest.Machine) { m.UserData, m.SSHKeys, m.Azure.ScaleSet = nil, nil, "" })
		n.run("user-data").exits(3).prints("")
		n.run("ssh-keys -o json").exits(0).has("ssh_keys.#", 0)
		n.run("instance scale_set").exits(3).prints("").complains("no scale_set")
	})
}

func TestPartialNetwork(t *testing.T) {
	on(t, "azure", "azure", func(_ *testing.T, n *node) {
		n.inject(imdstest.Status(500), "loadbalancer")
		n.run("network -o json").exits(5).has("addresses.0.ip", "10.2.0.7").has("error.kind", "unavailable")
		n.run("network").exits(5).says("10.2.0.7").complains("HTTP 500")
	})
}

func TestServiceTextStaysText(t *testing.T) {
	on(t, "azure", "azure", func(_ *testing.T, n *node) {
		n.Update(func(m *imdstest.Machine) {
			m.Type, m.Tags, m.UserData, m.SSHKeys = hostile, map[string]string{hostile: hostile}, []byte(hostile), []string{m.SSHKeys[0] + "\x1b[2J"}
		})
		n.publish(imdstest.Event{Code: hostile, Description: hostile})
		n.publish(imdstest.Event{Code: "Reboot", Resources: []string{hostile}})
		for _, line := range []string{"instance", "instance type", "tags", "ssh-keys", "events --all", "watch --all --timeout 2s", "doctor", "check events --within 1h"} {
			n.run(line).hasNoControlCharacters()
			n.run(line + " -o json").hasNoControlCharacters()
		}
		n.run("instance type").prints(`a'b"c $(touch pwned) ` + "`id`" + `\n\x1b[31m\u009b2J\u202e;\` + "\n")
		n.run("instance -o json").has("type", hostile)

		n.sys.StdoutIsTerminal = true
		n.run("instance -o env").hasNoControlCharacters()
		n.run("user-data").hasNoControlCharacters().complains("redirect the output")
		n.inject(imdstest.Respond(400, `{"error":"\u001b[2J"}`), "")
		n.run("instance -v").hasNoControlCharacters()
	})
}

func TestCredentials(t *testing.T) {
	onEach(t, eventClouds, func(_ *testing.T, n *node, cloud string) {
		keys := []string{"access_token"}
		if cloud == "aws" {
			keys = []string{"secret_access_key", "session_token"}
		}
		revealed := n.run("credentials --reveal -o json").exits(0).has("stale", false)
		if _, err := time.Parse(time.RFC3339, revealed.at("expires").(string)); err != nil {
			revealed.fatalf("%v", err)
		}
		for _, key := range keys {
			secret := revealed.at(key).(string)
			n.run("credentials --reveal").says(key + " " + secret)
			n.run("credentials -v").exits(0).says("expires", "--reveal").omits(secret)
			n.run("credentials -o json").has(key, nil).has("access_key_id", revealed.at("access_key_id"))
			n.run("doctor -v").omits(secret)
			n.run("wait --for credentials -v -o json").omits(secret)
		}
		if cloud != "aws" {
			n.run("credentials -o credential-process").exits(7).prints("")
			return
		}
		n.run("credentials -o credential-process").exits(0).has("Version", 1).has("AccessKeyId", revealed.at("access_key_id")).
			has("SecretAccessKey", revealed.at("secret_access_key")).has("SessionToken", revealed.at("session_token")).has("Expiration", revealed.at("expires"))
	})
	on(t, "expired keys", "aws", func(_ *testing.T, n *node) {
		n.Update(func(m *imdstest.Machine) { m.CredentialLifetime = -time.Hour })
		n.run("credentials -o credential-process").exits(0).has("Expiration", "2000-01-01T00:15:00Z").complains("expired 1h ago")
		n.run("credentials -o json").exits(0).has("stale", true).says("1999-12-31T23:00")
	})
	on(t, "choosing an identity", "azure", func(t *testing.T, n *node) {
		n.Update(func(m *imdstest.Machine) {
			m.Identities = []imdstest.Identity{{ClientID: "c1", ObjectID: "o1", ResourceID: "/r1"}, {ClientID: "c2", ObjectID: "o2", ResourceID: "/r2"}}
		})
		n.run("credentials").exits(4).complains("several identities")
		for _, flag := range []string{"--client-id c2", "--object-id o2", "--resource-id /r2"} {
			n.run("credentials -o json --scope https://vault.azure.net/.default "+flag).has("identity", "c2")
		}
		if got := n.Requests()[1].Query.Get("resource"); got != "https://vault.azure.net" {
			t.Errorf("the resource was %q", got)
		}
	})
}

func TestAttest(t *testing.T) {
	for _, tt := range []struct {
		cloud, command, wantFormat string
		hasDocument                bool
	}{
		{cloud: "aws", command: "attest --format rsa2048", wantFormat: "rsa2048", hasDocument: true},
		{cloud: "azure", command: "attest --nonce 1234567890", wantFormat: "pkcs7"},
		{cloud: "gcp", command: "attest --audience https://example.com", wantFormat: "jwt"},
	} {
		on(t, tt.cloud, tt.cloud, func(_ *testing.T, n *node) {
			r := n.run(tt.command+" -o json").exits(0).has("format", tt.wantFormat)
			n.run(tt.command).exits(0).says(r.at("signature").(string)[:20])
			if tt.hasDocument {
				n.run(tt.command + " --document").prints(r.at("document").(string)).says(n.Machine().ID)
			} else {
				n.run(tt.command + " --document").exits(7)
			}
		})
	}
}

func TestAnErrorNamesTheCommandsOwnRead(t *testing.T) {
	on(t, "a bad drive", "openstack", func(t *testing.T, n *node) {
		for command, read := range map[string]string{
			"instance": "instance", "network": "network", "tags": "tags", "user-data": "user_data", "ssh-keys": "ssh_keys",
			"get /a": "get", "detect": "detect", "wait": "wait", "watch": "watch",
		} {
			n.run(command+" --config-drive", t.TempDir()).exits(6).complains("openstack " + read + ": ")
		}
		n.run("detect --source drive").complains("openstack detect: ")
	})
}

func TestGetDrawsNoThrottling(t *testing.T) {
	on(t, "azure", "azure", func(_ *testing.T, n *node) {
		n.hideFirmware()
		n.inject(imdstest.Delay(10*time.Millisecond), "") // so that every probe is sent
		n.run("get -v /metadata/instance/compute/vmSize").exits(0).omits(" 429 ", "vmSize 400")
		n.run("network -v").exits(0).omits(" 429 ")
	})
	on(t, "a failure", "gcp", func(_ *testing.T, n *node) {
		n.inject(imdstest.Status(500), "")
		n.run("get /a").exits(5).complains("probe --path")
	})
}

func TestFieldsThatOnlySomeCloudsHave(t *testing.T) {
	on(t, "azure", "azure", func(_ *testing.T, n *node) {
		n.Update(func(m *imdstest.Machine) { m.Azure.FaultDomain = 2 })
		n.run("instance fault_domain").prints("2\n")
		n.run("instance -o json").has("fault_domain", "2")
		n.run("instance -o env").says("CLOUDMETA_FAULT_DOMAIN='2'")
		n.publish(imdstest.Event{Code: "Reboot"})
		n.run("events -o json").has("events.0.initiator", "platform").has("events.0.issued_at", nil)
		n.run("events").says("INITIATOR", "platform").omits("ISSUED")
	})
	on(t, "aws", "aws", func(_ *testing.T, n *node) {
		issued := string(formatTime(time.Now()))
		n.publish(imdstest.Event{Code: "rebalance"})
		n.run("events -o json").has("events.0.issued_at", issued).has("events.0.initiator", nil)
		n.run("events").says("ISSUED", "11s ago").omits("INITIATOR")
		n.run("instance fault_domain").exits(3)
		n.run("attest --service-account a@example.com").exits(2)
	})
	on(t, "gcp", "gcp", func(_ *testing.T, n *node) {
		const account = "other@demo-project.iam.gserviceaccount.com"
		n.Update(func(m *imdstest.Machine) { m.Identities = append(m.Identities, imdstest.Identity{Name: account}) })
		n.run("attest -v --audience a --service-account " + account).exits(0).complains(account + "/identity")
		n.run("doctor -v --service-account " + account).exits(0).complains(account + "/identity")
	})
}
