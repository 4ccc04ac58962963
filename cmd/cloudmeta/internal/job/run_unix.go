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

// childrenWait bounds the wait for the children of a job that a notice or SIGTERM has
// killed. It is the longest notice that a preemption gives.
const childrenWait = 2 * time.Minute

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
	j.OnStart()

	noticeSignal := unix.SignalNum("SIG" + strings.ToUpper(j.Signal))
	var sentAt, forwardedAt time.Time // when noticeSignal last was, for a notice and for the system
	var childrenGone <-chan struct{}
	var noticed, forwardedInterrupt, forwardedTerm bool
	var fatal syscall.Signal // what killed the job, while its children are waited for
	for {
		// Sending fails only if the job has gone, which SIGCHLD then tells.
		select {
		case <-j.Notices:
			noticed = true
			if time.Since(forwardedAt) >= RepeatAfter {
				sentAt = time.Now()
				_ = unix.Kill(-group, noticeSignal)
			}
		case s := <-signals:
			if s == noticeSignal {
				forwardedAt = time.Now()
				if time.Since(sentAt) < RepeatAfter {
					sentAt = time.Time{} // Whoever sends yet another means it.
					continue
				}
			}
			forwardedInterrupt = forwardedInterrupt || s == unix.SIGINT
			forwardedTerm = forwardedTerm || s == unix.SIGTERM // On GCP it can come just before the notice.
			if s == unix.SIGCONT && tty.interactive() {
				tty.giveTo(group)
			}
			_ = unix.Kill(-group, s.(syscall.Signal))
		case <-childrenGone:
			return 128 + int(fatal), nil
		case <-children:
			// Unlike cmd.Wait, this also tells when the job has been suspended.
			var status unix.WaitStatus
			switch pid, err := unix.Wait4(group, &status, unix.WNOHANG|unix.WUNTRACED, nil); {
			case err != nil:
				return 0, fmt.Errorf("waiting for the job: %w", err)
			case pid == 0:
			case status.Exited():
				return status.ExitStatus(), nil
			case status.Signaled() && (noticed && status.Signal() == noticeSignal || forwardedTerm && status.Signal() == unix.SIGTERM):
				// A script dies of the signal at once, while the program that it started is
				// still saving. Our exit could end the container or systemd unit around that.
				fatal, children, childrenGone = status.Signal(), nil, groupEnded(group)
			case status.Signaled() && status.Signal() == unix.SIGINT && tty.fd >= 0:
				if !forwardedInterrupt {
					tty.shareCtrlC(group)
				}
				return 128 + int(unix.SIGINT), ErrCtrlC
			case status.Signaled():
				return 128 + int(status.Signal()), nil
			case status.Stopped():
				tty.jobStopped(group, status.StopSignal())
			}
		}
	}
}

// groupEnded returns a channel that is closed when the process group is empty, or
// after childrenWait.
func groupEnded(group int) <-chan struct{} {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for end := time.Now().Add(childrenWait); unix.Kill(-group, 0) == nil && time.Now().Before(end); {
			time.Sleep(20 * time.Millisecond)
			_, _ = unix.Wait4(-group, nil, unix.WNOHANG, nil) // A container's first process inherits orphans.
		}
	}()
	return ended
}
