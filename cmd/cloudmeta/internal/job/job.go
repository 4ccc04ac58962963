// Package job runs the program of "cloudmeta run" as if nothing stood between it
// and the caller: it gets this process's streams, signals and terminal.
package job

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"time"
)

// RepeatAfter is how far apart a notice and a signal must be for the job to get both.
// Many programs take a second SIGTERM as an order to quit without saving, and on GCP
// the system's signal and the notice come together.
const RepeatAfter = 3 * time.Second

// ErrCtrlC comes with the exit code of a job that SIGINT killed on a terminal. The
// caller should clean up and then call [DieOfCtrlC].
var ErrCtrlC = errors.New("the job was interrupted")

// DieOfCtrlC ends this process as the job ended. Bash goes on with a script after
// Ctrl-C unless its command died of the signal.
func DieOfCtrlC() {
	signal.Reset(os.Interrupt)
	if self, err := os.FindProcess(os.Getpid()); err == nil && self.Signal(os.Interrupt) == nil {
		time.Sleep(time.Second) // Another thread may get the signal.
	}
}

// A Job is a program to run.
type Job struct {
	Args []string // the program, and then its arguments
	Env  []string // added to this process's own
	// Signal is one of [SignalNames]. The job gets it for each value from Notices.
	Signal  string
	Notices <-chan struct{}
	// OnStart is called once the job runs. Until then, writing to the terminal could
	// fail or suspend this process, because the job is taking the terminal over.
	OnStart func()
}

func (j Job) command() *exec.Cmd {
	cmd := exec.Command(j.Args[0], j.Args[1:]...)
	cmd.Env = append(os.Environ(), j.Env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd
}

// SignalNames returns the values of Job.Signal. The first is the default.
func SignalNames() []string { return []string{"term", "int", "hup", "quit", "usr1", "usr2", "kill"} }
