package cli

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func (n *node) setServiceClock(ahead time.Duration) {
	n.Update(func(m *imdstest.Machine) { m.ClockOffset = ahead })
}

// The Date header has whole seconds, so an offset that is measured from it, and the
// time left by the service's clock, can be a second out.
const inTwoMinutes = `in (1m59s|2m|2m1s)\b`

func (r result) hasOffset(path string, want time.Duration) {
	r.t.Helper()
	assert.InDelta(r.t, want.Seconds(), r.at(path), 1, "%s of cloudmeta %s", path, r.line)
}

func TestAWrongClockHidesNoEvent(t *testing.T) {
	// GCP's notice carries no time, so no clock can hide it.
	for _, cloud := range []string{"aws", "azure"} {
		// Each case starts afresh, so that the notice is still two minutes away.
		withNotice := func(name string, test func(*testing.T, *node)) {
			on(t, cloud+" "+name, cloud, func(t *testing.T, n *node) {
				n.setServiceClock(time.Hour)
				n.preempt(2 * time.Minute)
				test(t, n)
			})
		}
		withNotice("check events", func(_ *testing.T, n *node) {
			n.check("events", 1).says("preempt at 2000-01-01T01:02:00Z", "clocks differ").matches(inTwoMinutes)
			n.run("check events -o json").exits(1).hasOffset("clock_offset_seconds", time.Hour)
		})
		withNotice("events", func(_ *testing.T, n *node) {
			n.run("events").exits(0).matches(inTwoMinutes).complains("clock is 1h behind")
			n.run("events -o json").has("events.0.not_before", "2000-01-01T01:02:00Z").hasOffset("events.0.clock_offset_seconds", time.Hour)
		})
		withNotice("watch", func(t *testing.T, n *node) {
			runs := n.recordRuns(succeed)
			n.run("watch --timeout 5s --exec", os.Args[0]).exits(0).matches(inTwoMinutes).complains("clock is 1h behind")
			runs.wantAt(t, 0)
			n.run("watch --timeout 5s -o json").nthLine(0).hasOffset("pending.0.clock_offset_seconds", time.Hour)
		})
		withNotice("doctor", func(_ *testing.T, n *node) {
			n.run("doctor").exits(0).says("warn clock", "1h behind", "[clock_wrong]", "[event_pending]").matches(inTwoMinutes).fits80Columns()
			n.run("doctor -o json").has("verdict", "event_pending")
		})
	}
	on(t, "due by the machine's clock alone", "aws", func(_ *testing.T, n *node) {
		n.setServiceClock(-time.Hour)
		n.publish(imdstest.Event{Code: "system-reboot", NotBefore: time.Now().Add(70 * time.Minute)})
		n.run("events").says("reboot in 10m").complains("clock is 1h ahead")
		n.check("events", 1)
	})
	on(t, "due by neither clock", "aws", func(_ *testing.T, n *node) {
		n.setServiceClock(time.Hour)
		n.publish(imdstest.Event{Code: "system-reboot", NotBefore: time.Now().Add(time.Hour)})
		n.check("events", 0)
	})
	on(t, "no Date header", "aws", func(_ *testing.T, n *node) {
		n.Update(func(m *imdstest.Machine) { m.ClockOffset, m.NoDate = time.Hour, true })
		n.preempt(2 * time.Minute)
		n.check("events", 1)
	})
}

func TestDoctorReportsTheClock(t *testing.T) {
	onEach(t, allClouds, func(_ *testing.T, n *node, _ string) {
		n.run("doctor -o json").has("verdict", "healthy").omits("clock")
		n.setServiceClock(time.Hour)
		n.diagnoses("", "clock_wrong", 0).says("1h behind")
		n.setServiceClock(-5 * time.Minute)
		n.run("doctor -o json").has("verdict", "clock_wrong").says("ahead of the service").hasOffset("clock_offset_seconds", -5*time.Minute)
	})
}

func TestARightClockIsNotMentioned(t *testing.T) {
	onEach(t, eventClouds, func(_ *testing.T, n *node, _ string) {
		n.preempt(2 * time.Minute)
		for _, command := range []string{"events", "check events", "watch --timeout 2s"} {
			n.run(command).omits("clock")
			n.run(command + " -o json").omits("clock")
		}
	})
}
