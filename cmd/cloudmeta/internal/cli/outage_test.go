package cli

import (
	"os"
	"testing"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

// In these tests the firmware names no cloud, so only the service can.

func TestStartDuringAnOutage(t *testing.T) {
	outage := func(n *node, lasts time.Duration) {
		n.hideFirmware()
		n.Inject(imdstest.Fault{Effect: imdstest.Status(503), For: lasts})
	}
	t.Run("watch", func(t *testing.T) {
		onEach(t, eventClouds, func(t *testing.T, n *node, _ string) {
			runs := n.recordRuns(succeed)
			n.preempt(2 * time.Minute)
			outage(n, 3*time.Second)
			n.run("watch --timeout 20s --exec", os.Args[0]).exits(0).says("unknown", "cloud is not known yet", "added")
			if len(runs.times) != 1 || runs.times[0] > 8*time.Second {
				t.Errorf("the program ran at %v, want once, soon after the outage", runs.times)
			}

			outage(n, 2*time.Minute)
			r := n.run("watch --timeout 130s -o json").exits(0)
			r.nthLine(0).has("error.kind", "not_detected")
			r.nthLine(1).has("added.0.kind", "preempt")
		})
	})
	t.Run("probe, wait and doctor", func(t *testing.T) {
		onEach(t, allClouds, func(_ *testing.T, n *node, cloud string) {
			outage(n, 3*time.Second)
			n.run("probe --for 2s -o json").exits(0).has("cloud", cloud).complains("cloud is not known yet")
			outage(n, 3*time.Second)
			n.run("wait").exits(0).complains("waiting for a cloud: the metadata service is failing or slow")
			outage(n, 3*time.Second)
			n.run("doctor --timeout 1m -o json").exits(0).has("cloud", cloud)
		})
	})
	on(t, "that outlasts the command", "aws", func(_ *testing.T, n *node) {
		outage(n, time.Hour)
		n.run("detect").exits(8).within(2 * time.Second)
		n.check("events", 2).says("failing or slow")
		n.check("reachable", 1)
		n.run("watch --timeout 1m").exits(8).lasts(time.Minute)
		n.run("wait --timeout 1m").exits(8).lasts(time.Minute)
		n.run("probe").exits(8).lasts(30 * time.Second)
		n.run("probe --for 2m").exits(8).lasts(2 * time.Minute)
		n.run("doctor").exits(5).within(2 * time.Second).says("[server_error]")
		n.run("doctor --timeout 1m").exits(5).lasts(time.Minute).says("[server_error]")
		for command, wantExit := range map[string]int{"watch": 0, "probe --for 0": 130} {
			n.signalAfter(5 * time.Minute)
			n.run(command).exits(wantExit).lasts(5 * time.Minute)
		}
	})
	on(t, "of a named endpoint", "gcp", func(_ *testing.T, n *node) {
		n.Inject(imdstest.Fault{Effect: imdstest.Refuse(), For: 10 * time.Second})
		n.run("watch --endpoint imds.test --timeout 20s").exits(0).says("unknown", "ok no events")
	})
}

func TestStartWithASlowService(t *testing.T) {
	onEach(t, allClouds, func(_ *testing.T, n *node, cloud string) {
		n.hideFirmware()
		n.inject(imdstest.Delay(2500*time.Millisecond), "")
		n.run("wait --timeout 1m").exits(0)
		n.run("doctor").exits(5).within(2*time.Second).says("[silent]", "doctor --timeout 1m")
		n.run("doctor --timeout 1m -o json").exits(0).has("cloud", cloud).has("verdict", "flaky")
	})
	on(t, "9 s a reply", "aws", func(_ *testing.T, n *node) {
		n.hideFirmware()
		n.inject(imdstest.Delay(9*time.Second), "")
		n.run("wait --timeout 5m").exits(0)
	})
	on(t, "no reply", "aws", func(_ *testing.T, n *node) {
		n.hideFirmware()
		n.inject(imdstest.Hang(), "")
		n.run("doctor --timeout 1m -o json").exits(5).has("verdict", "silent").omits("--timeout 1m")
	})
}

func TestNoCloudIsNotWaitedFor(t *testing.T) {
	for name, effect := range map[string]imdstest.Effect{
		"refused":   imdstest.Refuse(),
		"dropped":   imdstest.Blackhole(),
		"not found": imdstest.Status(404),
	} {
		on(t, name, "aws", func(_ *testing.T, n *node) {
			n.hideFirmware()
			n.inject(effect, "")
			for _, command := range []string{"watch", "probe", "doctor --timeout 1m"} {
				n.run(command).exits(8).within(2 * time.Second).omits("not known yet")
			}
		})
	}
}
