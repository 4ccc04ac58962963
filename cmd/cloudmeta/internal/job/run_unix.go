//go:build unix

package job

import (
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var forwarded = []os.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGWINCH, unix.SIGTSTP}

// Run runs the job in a process group of its own, so that signals reach its children
// too. It returns the exit code, which is 128 plus the number of a fatal signal.
func Run(j Job) (int, error) {
	signals, children := make(chan os.Signal, 16), make(chan os.Signal, 1)
	signal.Notify(children, unix.SIGCHLD)
	defer signal.Stop(children)
	signal.Notify(signals, unix.SIGCONT)
	for _, s := range forwarded {
		if !signal.Ignored(s) { // Under nohup the job should ignore SIGHUP too, and would not if we caught it.
			signal.Notify(signals, s)
		}
	}

	tty := openTerminal()
	defer tty.close()
	cmd := j.command()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Foreground: tty.interactive(), Ctty: tty.fd}
	err := cmd.Start()
	// From here on we may use the terminal from the background. Ignoring this signal
	// any earlier would have passed that on to the job.
	signal.Ignore(unix.SIGTTOU)
	if err != nil {
		if cmd.SysProcAttr.Foreground {
			tty.giveTo(ownGroup())
		}
		return 0, err
	}
	group := cmd.Process.Pid
	defer tty.takeFrom(group)

	noticeSignal := unix.SignalNum("SIG" + strings.ToUpper(j.Signal))
	var forwardedAt time.Time // when noticeSignal last was
	for {
		// Sending fails only if the job has gone, which SIGCHLD then tells.
		select {
		case <-j.Notices:
			if time.Since(forwardedAt) >= RepeatAfter {
				_ = unix.Kill(-group, noticeSignal)
			}
		case s := <-signals:
			if s == noticeSignal {
				forwardedAt = time.Now()
			}
			if s == unix.SIGCONT && tty.interactive() {
				tty.giveTo(group)
			}
			_ = unix.Kill(-group, s.(syscall.Signal))
		case <-children:
			// Unlike cmd.Wait, this also tells when the job has been suspended.
			var status unix.WaitStatus
			switch pid, err := unix.Wait4(group, &status, unix.WNOHANG|unix.WUNTRACED, nil); {
			case err != nil:
				return 0, fmt.Errorf("waiting for the job: %w", err)
			case pid == 0:
			case status.Exited():
				return status.ExitStatus(), nil
			case status.Signaled():
				return 128 + int(status.Signal()), nil
			case status.Stopped():
				tty.jobStopped(group, status.StopSignal())
			}
		}
	}
}
