//go:build unix

package job

import (
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/tree"
)

var forwarded = []os.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGWINCH, unix.SIGTSTP}

// Early are the signals to catch from the start of this process, and hand to [Run]. Go
// would drop the last two.
var Early = []os.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGUSR1, unix.SIGUSR2}

func signalNamed(name string) syscall.Signal { return unix.SignalNum("SIG" + strings.ToUpper(name)) }

// Run runs the job, and passes this process's signals on to it. It has them sent to
// signals, which may hold some already.
func Run(j Job, signals chan os.Signal) (Result, error) {
	signal.Notify(signals, unix.SIGCONT)
	for _, s := range forwarded {
		if !signal.Ignored(s) { // Under nohup the job should ignore SIGHUP too, and would not if we caught it.
			signal.Notify(signals, s)
		}
	}

	tty := openTerminal()
	defer tty.close()
	cmd := j.command()
	cmd.SysProcAttr = &syscall.SysProcAttr{Foreground: tty.interactive(), Ctty: tty.fd}
	processes, err := tree.Start(cmd, true)
	// From here on we may use the terminal from the background. Ignoring this signal
	// any earlier would have passed that on to the job.
	signal.Ignore(unix.SIGTTOU)
	j.OnStart()
	if err != nil {
		if cmd.SysProcAttr.Foreground {
			tty.giveTo(ownGroup())
		}
		return Result{}, err
	}
	defer tty.takeFrom(processes.Pid)
	r := &running{Job: j, processes: processes, tty: tty, noticeSignal: signalNamed(j.Signal), forwardedAt: make(map[syscall.Signal]time.Time)}
	r.relay(signals)
	return r.result(), nil
}

type running struct {
	Job
	processes    *tree.Tree
	tty          terminal
	noticeSignal syscall.Signal

	// On GCP the system's signal and the notice come together, in either order. These are
	// when noticeSignal was last sent for each.
	forNotice, forSystem time.Time
	forwardedAt          map[syscall.Signal]time.Time // for SIGTERM and SIGINT
	interrupted          bool                         // SIGINT was passed on
}

// relay returns when the job is gone. A script dies of the signal at once, while the
// program that it started is still saving, and our exit could end the container or
// systemd unit around that.
func (r *running) relay(signals <-chan os.Signal) {
	var giveUp <-chan time.Time
	for ended := r.processes.Ended; ; {
		select {
		case <-r.Notices:
			if time.Since(r.forSystem) >= tree.RepeatAfter {
				r.forNotice = time.Now()
				r.stop(r.noticeSignal)
			}
		case <-r.LastCall:
			if r.processes.LastCall() {
				r.OnHeldBack()
			}
		case s := <-signals:
			r.forward(s.(syscall.Signal))
		case by := <-r.processes.Suspended:
			r.tty.jobStopped(r.processes.Pid, by)
		case <-ended:
			ended, giveUp = nil, time.After(tree.MaxWait)
		case <-giveUp:
			return
		case <-r.processes.Gone:
			return
		}
	}
}

func (r *running) stop(s syscall.Signal) {
	if r.SignalGroup {
		r.processes.StopAll(s)
	} else {
		r.processes.Stop(s)
	}
}

func (r *running) forward(s syscall.Signal) {
	r.interrupted = r.interrupted || s == unix.SIGINT
	if s == r.noticeSignal {
		r.forSystem = time.Now()
		if time.Since(r.forNotice) < tree.RepeatAfter {
			r.forNotice = time.Time{} // Whoever sends yet another means it.
			return
		}
	}
	if s == unix.SIGCONT && r.tty.interactive() {
		r.tty.giveTo(r.processes.Pid)
	}
	switch {
	case s == unix.SIGTSTP, s == unix.SIGCONT, s == unix.SIGWINCH, r.tty.typed(s):
		_ = unix.Kill(-r.processes.Pid, s) // as the terminal would have
	case s == unix.SIGTERM, s == unix.SIGINT:
		if time.Since(r.forwardedAt[s]) >= OneStop {
			r.forwardedAt[s] = time.Now()
			r.stop(s)
		}
	default:
		r.processes.Send(s, r.SignalGroup)
	}
}

func (r *running) result() Result {
	status := r.processes.Status
	if !status.Signaled() {
		return Result{Code: status.ExitStatus()}
	}
	forNotice := r.noticeSignal == unix.SIGINT && !r.forNotice.IsZero()
	ctrlC := status.Signal() == unix.SIGINT && r.tty.fd >= 0 && !forNotice
	if ctrlC && !r.interrupted {
		r.tty.shareCtrlC(r.processes.Pid)
	}
	return Result{Code: 128 + int(status.Signal()), CtrlC: ctrlC}
}
