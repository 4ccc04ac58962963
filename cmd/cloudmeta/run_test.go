//go:build unix

package main

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/job"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/tree"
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
	cmd := runScript(t, listen(t, imdstest.NewGCP()), `cat; echo complaint >&2; exit 42`)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(hostile), &stdout, &stderr
	wantExit(t, cmd, cmd.Run(), 42)
	assert.Equal(t, hostile, stdout.String())
	assert.Equal(t, "complaint\n", stderr.String())

	cmd = runScript(t, listen(t, imdstest.NewGCP()), `kill -KILL $$`)
	wantExit(t, cmd, cmd.Run(), 137)
	for program, want := range map[string]int{"no-such-program": 127, "./no-such-program": 127, os.DevNull: 126} {
		cmd = cloudmeta(t, listen(t, imdstest.NewGCP()), "run", program)
		wantExit(t, cmd, cmd.Run(), want)
	}
}

func TestBrokenOutputDoesNotKeepANoticeFromTheJob(t *testing.T) {
	for name, stderr := range map[string]func(*testing.T) *os.File{"closed": closedPipe, "stalled": stalledPipe, "full": fullDisk} {
		t.Run("stderr is "+name, func(t *testing.T) {
			t.Parallel()
			server := imdstest.NewGCP()
			cmd := runScript(t, listen(t, server), `trap 'cp "$CLOUDMETA_NOTICE_FILE" notice; exit 7' TERM; echo > ready; until_file never`)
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
	cmd := runScript(t, listen(t, imdstest.NewGCP()), `for s in TERM INT USR1 USR2; do trap "echo $s >> log" $s; done; echo > log; until_file go; exit 130`)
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
		time.Sleep(job.OneStop) // or a repeat would count as the same stop
	}
	touch(t, cmd, "go")
	wantExit(t, cmd, cmd.Wait(), 130)
}

func TestRunForwardsTwoDifferentStopsThatComeTogether(t *testing.T) {
	t.Parallel()
	cmd := runScript(t, listen(t, imdstest.NewGCP()), `for s in TERM INT; do trap "echo $s >> log" $s; done; echo > log; until_file go`)
	launch(t, cmd)
	awaitFile(t, cmd, "log", "\n")
	send(t, cmd, syscall.SIGTERM)
	send(t, cmd, syscall.SIGINT)
	awaitFile(t, cmd, "log", "TERM")
	awaitFile(t, cmd, "log", "INT")
	touch(t, cmd, "go")
}

// wantLog runs a scene in which a signal and a notice must come within tree.RepeatAfter
// of each other, and checks the job's log. On a busy machine they may come further
// apart, and then a second signal is right. Such a run proves nothing, so the scene is
// played again. The test passes only once the log has been seen to be right.
func wantLog(t *testing.T, want string, scene func() (log string, took time.Duration)) {
	t.Helper()
	const tries = 10
	for range tries {
		log, took := scene()
		if log == want || took < tree.RepeatAfter {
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

func TestRunLosesNoSignalAsItStarts(t *testing.T) {
	t.Parallel()
	endpoint := listen(t, imdstest.NewGCP())
	for i := range 40 {
		cmd := cloudmeta(t, endpoint, "run", "--provider", "gcp", "--", "sleep", "30")
		launch(t, cmd)
		time.Sleep(time.Duration(i*i) * 50 * time.Microsecond)
		send(t, cmd, syscall.SIGTERM)
		assert.Contains(t, []string{"signal: terminated", "exit status 143"}, fmt.Sprint(cmd.Wait()))
	}
}

func TestRunTellsASchedulerOfTheNotice(t *testing.T) {
	t.Parallel()
	server := imdstest.NewGCP()
	endpoint, dir := listen(t, server), t.TempDir()
	batch := func(script string) *exec.Cmd {
		cmd := cloudmeta(t, endpoint, "run", "--provider", "gcp", "--exit-code", "75", "--notice-file", "notice.json", "sh", "-c", untilFile+script)
		cmd.Dir = dir
		return cmd
	}
	cmd := batch(`cd /; trap 'test -s "$CLOUDMETA_NOTICE_FILE" && echo > "$OLDPWD/saved"; exit 0' TERM; echo > "$OLDPWD/ready"; until_file /never`)
	launch(t, cmd)
	awaitFile(t, cmd, "ready", "\n")
	id := tb.Must(server.Preempt(0))(t)
	wantExit(t, cmd, cmd.Wait(), 75)
	assert.FileExists(t, filepath.Join(dir, "saved"))
	awaitFile(t, cmd, "notice.json", `"kind":"preempt"`)

	server.Withdraw(id)
	cmd = batch(`exit 3`)
	wantExit(t, cmd, cmd.Run(), 3)
	assert.NoFileExists(t, filepath.Join(dir, "notice.json"))
}

func TestTwentyJobsShareAzuresLimit(t *testing.T) {
	t.Parallel()
	server := imdstest.NewAzure()
	endpoint, shared := listen(t, server), t.TempDir()
	var jobs []*exec.Cmd
	for range 20 {
		cmd := cloudmeta(t, endpoint, "run", "--provider", "azure", "--", "sh", "-c", "echo > ready; exec sleep 50")
		cmd.Env = append(cmd.Env, "CLOUDMETA_RUNTIME_DIR="+shared)
		launch(t, cmd)
		jobs = append(jobs, cmd)
	}
	for _, cmd := range jobs {
		awaitFile(t, cmd, "ready", "\n")
	}
	server.ClearRequests()
	start := time.Now()
	tb.Must(server.Preempt(30 * time.Second))(t)
	for _, cmd := range jobs {
		wantExit(t, cmd, cmd.Wait(), 143)
	}
	// Without sharing, each would need an answer of its own.
	answered := slices.DeleteFunc(server.Requests(), func(r imdstest.Request) bool { return r.Status != http.StatusOK })
	assert.Less(t, len(answered), 15, "in %v", time.Since(start))
}
