//go:build unix

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/job"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

func runScript(t *testing.T, endpoint, script string) *exec.Cmd {
	cmd := cloudmeta(t, endpoint, "run", "--provider", "gcp", "--", "sh", "-c", untilFile+script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // away from the terminal of whoever runs the tests
	return cmd
}

func TestRunPassesStreamsAndTheExitCodeThrough(t *testing.T) {
	t.Parallel()
	var stdout, stderr strings.Builder
	cmd := runScript(t, nowhere, `cat; echo complaint >&2; exit 42`)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(hostile), &stdout, &stderr
	wantExit(t, cmd, cmd.Run(), 42)
	assert.Equal(t, hostile, stdout.String())
	assert.Equal(t, "complaint\n", stderr.String())

	cmd = runScript(t, nowhere, `kill -KILL $$`)
	wantExit(t, cmd, cmd.Run(), 137)
	for program, want := range map[string]int{"no-such-program": 127, "./no-such-program": 127, os.DevNull: 126} {
		cmd = cloudmeta(t, nowhere, "run", program)
		wantExit(t, cmd, cmd.Run(), want)
	}
}

func TestRunSignalsTheJobAndItsChildOnANotice(t *testing.T) {
	for name, stderr := range map[string]func(*testing.T) *os.File{"closed": closedPipe, "stalled": stalledPipe, "full": fullDisk} {
		t.Run("stderr is "+name, func(t *testing.T) {
			t.Parallel()
			server := imdstest.NewGCP()
			cmd := runScript(t, listen(t, server), `exec 2> /dev/null; trap 'wait; exit 7' TERM
(trap 'cp "$CLOUDMETA_NOTICE_FILE" notice; exit' TERM; echo > ready; until_file never) & wait`)
			cmd.Stderr = stderr(t)
			launch(t, cmd)
			awaitFile(t, cmd, "ready", "\n")
			tb.Must(server.Preempt(0))(t)
			wantExit(t, cmd, cmd.Wait(), 7)
			assert.Regexp(t, `"kind":"preempt".*"deadline":"2`, string(tb.Must(os.ReadFile(filepath.Join(cmd.Dir, "notice")))(t)))
		})
	}
}

func TestRunForwardsSignals(t *testing.T) {
	t.Parallel()
	cmd := runScript(t, nowhere, `for s in TERM INT USR1 USR2; do trap "echo $s >> log" $s; done; echo > log; until_file go; exit 130`)
	launch(t, cmd)
	log := "\n"
	awaitFile(t, cmd, "log", log)
	for _, s := range []struct {
		name   string
		signal os.Signal
	}{{"TERM", syscall.SIGTERM}, {"TERM", syscall.SIGTERM}, {"INT", syscall.SIGINT}, {"USR1", syscall.SIGUSR1}, {"USR2", syscall.SIGUSR2}} {
		send(t, cmd, s.signal)
		log += s.name + "\n"
		awaitFile(t, cmd, "log", log)
	}
	touch(t, cmd, "go")
	wantExit(t, cmd, cmd.Wait(), 130)
}

// wantLog runs a scene in which a signal and a notice must come within job.RepeatAfter
// of each other, and checks the job's log. On a busy machine they may come further
// apart, and then a second signal is right. Such a run proves nothing, so the scene is
// played again. The test passes only once the log has been seen to be right.
func wantLog(t *testing.T, want string, scene func() (log string, took time.Duration)) {
	t.Helper()
	const tries = 10
	for range tries {
		log, took := scene()
		if log == want || took < job.RepeatAfter {
			assert.Equal(t, want, log)
			return
		}
		t.Logf("the log is %q, but the scene took %v", log, took)
	}
	t.Errorf("the log was wrong in all of %d slow runs", tries)
}

func readLog(t *testing.T, cmd *exec.Cmd) string {
	return string(tb.Must(os.ReadFile(filepath.Join(cmd.Dir, "log")))(t))
}

func TestRunDoesNotRepeatTheSystemsSignal(t *testing.T) {
	t.Parallel()
	wantLog(t, "\nTERM\n", func() (string, time.Duration) {
		server := imdstest.NewGCP()
		cmd := runScript(t, listen(t, server), `trap 'echo TERM >> log' TERM; echo > log; until_file "$CLOUDMETA_NOTICE_FILE"; sleep 0.5`)
		launch(t, cmd)
		awaitFile(t, cmd, "log", "\n")
		start := time.Now()
		send(t, cmd, syscall.SIGTERM)
		awaitFile(t, cmd, "log", "TERM")
		tb.Must(server.Preempt(0))(t)
		_ = cmd.Wait() // A second signal would change the exit code, and the log shows that.
		return readLog(t, cmd), time.Since(start)
	})
}

func TestRunDoesNotRepeatTheNoticesSignal(t *testing.T) {
	t.Parallel()
	wantLog(t, "\nTERM\nUSR1\nTERM\n", func() (string, time.Duration) {
		server := imdstest.NewGCP()
		cmd := runScript(t, listen(t, server), `for s in TERM USR1; do trap "echo $s >> log" $s; done; echo > log; until_file go`)
		launch(t, cmd)
		awaitFile(t, cmd, "log", "\n")
		start := time.Now()
		tb.Must(server.Preempt(0))(t)
		awaitFile(t, cmd, "log", "TERM")
		send(t, cmd, syscall.SIGTERM)
		time.Sleep(200 * time.Millisecond) // Signals that are sent together may arrive in any order.
		send(t, cmd, syscall.SIGUSR1)
		awaitFile(t, cmd, "log", "USR1")
		took := time.Since(start)

		send(t, cmd, syscall.SIGTERM)
		awaitFile(t, cmd, "log", "USR1\nTERM\n") // Only one is taken for the system's.
		touch(t, cmd, "go")
		wantExit(t, cmd, cmd.Wait(), 0)
		return readLog(t, cmd), took
	})
}

func TestRunWaitsForTheChildOfAScriptThatANoticeKilled(t *testing.T) {
	t.Parallel()
	server := imdstest.NewGCP()
	cmd := runScript(t, listen(t, server), `exec 2> /dev/null
(trap 'sleep 0.5; cp "$CLOUDMETA_NOTICE_FILE" saved; exit' TERM; echo > ready; until_file never); echo > unreached`)
	launch(t, cmd)
	awaitFile(t, cmd, "ready", "\n")
	tb.Must(server.Preempt(0))(t)
	wantExit(t, cmd, cmd.Wait(), 143)
	assert.FileExists(t, filepath.Join(cmd.Dir, "saved"))
}

func TestRunWaitsForTheChildOfAScriptThatSIGTERMKilled(t *testing.T) {
	t.Parallel()
	cmd := runScript(t, listen(t, imdstest.NewGCP()), `exec 2> /dev/null
(trap 'sleep 0.5; echo > saved; exit' TERM; echo > ready; until_file never); echo > unreached`)
	launch(t, cmd)
	awaitFile(t, cmd, "ready", "\n")
	send(t, cmd, syscall.SIGTERM)
	wantExit(t, cmd, cmd.Wait(), 143)
	assert.FileExists(t, filepath.Join(cmd.Dir, "saved"))
}
