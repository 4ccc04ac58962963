//go:build unix

package main

import (
	"bufio"
	"context"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/testbed"
)

func TestMain(m *testing.M) {
	if os.Getenv("RUN_HANDLER") != "" {
		main()
		return
	}
	testbed.ClearEnv()
	os.Exit(m.Run())
}

// TestProcess covers what the fake clock cannot: flags, sockets, the hook's
// process and a real signal.
func TestProcess(t *testing.T) {
	server := imdstest.NewGCP()
	defer server.Close()
	endpoint, err := server.Listen("")
	if err != nil {
		t.Fatal(err)
	}
	// The drain lasts until the test opens the gate, a named pipe.
	dir := t.TempDir()
	script, gate := filepath.Join(dir, "hook"), filepath.Join(dir, "gate")
	if err := syscall.Mkfifo(gate, 0o600); err != nil {
		t.Fatal(err)
	}
	text := "#!/bin/sh\necho \"hook $1 $EVENT_ID $EVENT_KIND $CLOUDMETA_CLOUD $CLOUDMETA_ACTION $CLOUDMETA_EVENT_ID\" >&2\n[ $1 = uncordon ] || cat '" + gate + "'\n"
	if err := os.WriteFile(script, []byte(text), 0o700); err != nil {
		t.Fatal(err)
	}

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, os.Args[0], "-listen", "127.0.0.1:0", "-hook", script)
	cmd.Env = []string{"RUN_HANDLER=1", "CLOUDMETA_ENDPOINT=" + endpoint, "PATH=" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0"}
	stderr, err := cmd.StderrPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewScanner(stderr)
	await := func(text string) string {
		t.Helper()
		for lines.Scan() {
			if t.Log(lines.Text()); strings.Contains(lines.Text(), text) {
				return lines.Text()
			}
		}
		t.Fatalf("the handler never logged %q", text)
		return ""
	}

	address := regexp.MustCompile(`listen=(\S+)`).FindStringSubmatch(await("listen="))[1]
	await("msg=restored")
	resp, err := http.Get("http://" + address + "/readyz")
	if err != nil {
		t.Fatal(err)
	}
	resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		t.Errorf("/readyz = %s", resp.Status)
	}

	if _, err := server.Preempt(0); err != nil {
		t.Fatal(err)
	}
	await("hook drain preempted preempt gcp drain preempted")
	if err := cmd.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(gate, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	await("msg=drained")
	if err := cmd.Wait(); err != nil {
		t.Errorf("the handler ended with %v", err)
	}
}
