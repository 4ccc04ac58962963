package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/job"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

// A fakeJob lasts ten minutes, exits 3, and keeps what it was told.
type fakeJob struct {
	job.Job
	file      string
	signalled []time.Duration
	atEnd     string // what the notice file held
}

func (n *node) fakeJob() *fakeJob {
	f, start := new(fakeJob), time.Now()
	n.sys.RunJob = func(j job.Job) (int, error) {
		f.Job, f.file = j, strings.TrimPrefix(j.Env[0], "CLOUDMETA_NOTICE_FILE=")
		j.OnStart()
		for end := time.After(10 * time.Minute); ; {
			select {
			case <-j.Notices:
				f.signalled = append(f.signalled, time.Since(start).Truncate(time.Second))
			case <-end:
				data, _ := os.ReadFile(f.file)
				f.atEnd = string(data)
				return 3, nil
			}
		}
	}
	return f
}

func TestRun(t *testing.T) {
	onEach(t, eventClouds, func(t *testing.T, n *node, _ string) {
		f := n.fakeJob()
		n.preempt(2 * time.Minute)
		n.run("run --signal SIGUSR1 job --within -v").exits(3).lasts(10 * time.Minute).prints("").complains("sending SIGUSR1")
		assert.Equal(t, []string{"job", "--within", "-v"}, f.Args)
		assert.Equal(t, "usr1", f.Signal)
		assert.Equal(t, []time.Duration{0}, f.signalled)
		assert.Regexp(t, `"kind":"preempt".*"deadline":"2000`, f.atEnd)
		assert.NoDirExists(t, filepath.Dir(f.file))
	})
	on(t, "the file's directory was cleaned away", "aws", func(t *testing.T, n *node) {
		f := n.fakeJob()
		runJob := n.sys.RunJob
		n.sys.RunJob = func(j job.Job) (int, error) {
			assert.NoError(t, os.Remove(filepath.Dir(strings.TrimPrefix(j.Env[0], "CLOUDMETA_NOTICE_FILE="))))
			n.preempt(2 * time.Minute)
			return runJob(j)
		}
		n.run("run job").exits(3)
		assert.Contains(t, f.atEnd, `"kind":"preempt"`)
	})
	on(t, "events that come together give one signal, and the file has the most urgent", "azure", func(t *testing.T, n *node) {
		f := n.fakeJob()
		n.publish(imdstest.Event{Code: "Reboot", NotBefore: time.Now().Add(5 * time.Minute)})
		n.publish(imdstest.Event{Code: "Redeploy", NotBefore: time.Now().Add(6 * time.Minute)})
		time.AfterFunc(30500*time.Millisecond, func() { n.preempt(30 * time.Second) })
		time.AfterFunc(40500*time.Millisecond, func() { n.publish(imdstest.Event{Code: "Terminate"}) })
		n.run("run -- job").exits(3)
		assert.Equal(t, []time.Duration{0, 31 * time.Second, 41 * time.Second}, f.signalled)
		assert.Contains(t, f.atEnd, "preempt")
	})
	on(t, "a withdrawal removes the file", "aws", func(t *testing.T, n *node) {
		f := n.fakeJob()
		id := n.publish(imdstest.Event{Code: "system-reboot", NotBefore: time.Now().Add(3 * time.Minute)})
		time.AfterFunc(150*time.Second, func() { n.Withdraw(id) })
		n.run("run --within 1m -- job").exits(3)
		assert.Equal(t, []time.Duration{2 * time.Minute}, f.signalled)
		assert.Empty(t, f.atEnd)
	})
	on(t, "a signal does not end the watch", "aws", func(t *testing.T, n *node) {
		f := n.fakeJob()
		n.signalAfter(time.Second)
		time.AfterFunc(time.Minute, func() { n.preempt(time.Minute) })
		n.run("run -- job").exits(3)
		assert.Len(t, f.signalled, 1)
	})
	on(t, "no room for the file", "aws", func(t *testing.T, n *node) {
		missing := filepath.Join(t.TempDir(), "missing")
		t.Setenv("TMPDIR", missing)
		t.Setenv("TMP", missing)
		f := n.fakeJob()
		n.preempt(time.Minute)
		n.run("run -- job").exits(3).complains("no notice file")
		assert.Len(t, f.signalled, 1)
	})
	on(t, "no cloud", "aws", func(t *testing.T, n *node) {
		n.fakeJob()
		n.hideFirmware()
		n.inject(imdstest.Refuse(), "")
		require.Empty(t, n.run("run -- job").exits(3).lasts(10*time.Minute).stderr)
	})
	on(t, "a cloud without events", "openstack", func(t *testing.T, n *node) {
		n.fakeJob()
		require.Empty(t, n.run("run -- job").exits(3).stderr)
	})
	on(t, "hidden events", "aws", func(_ *testing.T, n *node) {
		n.fakeJob()
		n.inject(imdstest.HopLimit(), "")
		n.run("run -- job").exits(3).lasts(10*time.Minute).complains("may come without notice", "hop limit")
	})
}
