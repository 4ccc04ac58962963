package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

const (
	ctrlC = "\x03"
	ctrlZ = "\x1a"
)

// A console is the user's side of a pseudo-terminal.
type console struct {
	output
	keyboard *os.File
	shell    *exec.Cmd
}

func (c console) press(keys string) { tb.Must(c.keyboard.WriteString(keys))(c.t) }

// onTerminal runs a shell script on a new terminal. In it, $RUN is "cloudmeta run" for
// a job that echoes two lines from the terminal.
func onTerminal(t *testing.T, endpoint, script string) console {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { _ = master.Close() }) // This hangs up on whatever is left.
	var number uint32
	require.NoError(t, tb.Must(master.SyscallConn())(t).Control(func(fd uintptr) {
		require.NoError(t, unix.IoctlSetPointerInt(int(fd), unix.TIOCSPTLCK, 0))
		number = tb.Must(unix.IoctlGetUint32(int(fd), unix.TIOCGPTN))(t)
	}))
	require.NoError(t, master.SetReadDeadline(time.Now().Add(40*time.Second)))
	slave := tb.Must(os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0))(t)
	// If the shell's exit closed the last copy, a read could get EIO ahead of its last output.
	t.Cleanup(func() { _ = slave.Close() })

	shell := command(t, "sh", endpoint, "-c", script)
	shell.Dir = t.TempDir()
	const job = `echo ready; read -r line; echo "first $line"; read -r line; echo "second $line"`
	require.NoError(t, os.WriteFile(shell.Dir+"/job", []byte(job), 0o600))
	require.NoError(t, os.Symlink(tb.Must(os.Executable())(t), shell.Dir+"/cloudmeta"))
	shell.Env = append(shell.Env, asMain+"=1", "RUN=./cloudmeta run --provider gcp -- sh job")
	shell.Stdin, shell.Stdout, shell.Stderr = slave, slave, slave
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	launch(t, shell)
	c := console{output{t, master, bufio.NewScanner(master)}, master, shell}
	c.until("ready")
	c.press("one\n")
	return c
}

func TestRunOnATerminal(t *testing.T) {
	const thenRead = `; echo "exit $?"; read -r line; echo "shell $line"`
	for name, script := range map[string]string{
		"from a script":     `$RUN` + thenRead,
		"with job control":  `set -m; $RUN` + thenRead,
		"in a pipeline":     `set -m; $RUN | cat` + thenRead,
		"in the background": `set -m; $RUN & until jobs > jobs; grep -q Stopped jobs; do sleep 0.05; done; fg` + thenRead,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := onTerminal(t, nowhere, script)
			c.until("first one")
			c.press("two\n")
			c.until("second two")
			c.until("exit 0")
			c.press("three\n")
			c.until("shell three")
		})
	}
	for name, script := range map[string]string{
		"Ctrl-C":                       `exec $RUN`,
		"Ctrl-C ends a script":         `$RUN; echo "went on"`,
		"Ctrl-C ends a script in bash": `command -v bash || exec $RUN; exec bash -c '$RUN; echo "went on"'`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := onTerminal(t, nowhere, script)
			c.until("first one")
			c.press(ctrlC)
			require.EqualError(t, c.shell.Wait(), "signal: interrupt")
		})
	}
	t.Run("Ctrl-Z and fg", func(t *testing.T) {
		t.Parallel()
		c := onTerminal(t, nowhere, `set -m; $RUN; echo prompt; read -r line; echo "shell $line"; fg; echo "exit $?"`)
		c.until("first one")
		c.press(ctrlZ)
		c.until("prompt")
		c.press("two\n")
		c.until("shell two")
		c.press("three\n")
		c.until("second three")
		c.until("exit 0")
	})
	t.Run("Ctrl-Z with no shell to go back to", func(t *testing.T) {
		t.Parallel()
		c := onTerminal(t, nowhere, `exec $RUN`)
		c.until("first one")
		c.press(ctrlZ)
		c.press("two\n")
		c.until("second two")
	})
	t.Run("a notice", func(t *testing.T) {
		t.Parallel()
		server := imdstest.NewGCP()
		c := onTerminal(t, listen(t, server), `stty tostop; $RUN; echo "exit $?"`)
		c.until("first one")
		tb.Must(server.Preempt(0))(t)
		c.until("sending SIGTERM")
		c.until("exit 143")
	})
}
