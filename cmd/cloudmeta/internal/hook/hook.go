// Package hook runs the programs of watch --exec and --restore.
package hook

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"time"
)

const (
	// StopGrace is how long a program has between SIGTERM and being killed.
	StopGrace = 10 * time.Second
	// outputWait is how long the rest of a program's output is waited for. A child
	// that it has left in the background may keep the pipe open for good.
	outputWait = 100 * time.Millisecond
)

// A Program is one run of an executable.
type Program struct {
	Path  string
	Args  []string
	Env   []string // added to this process's own
	Stdin []byte
	// Output gets both its outputs. It must neither block nor fail.
	Output io.Writer
}

// Run runs a program, through no shell. When ctx ends, the program and its children
// get SIGTERM, and are killed after [StopGrace].
func Run(ctx context.Context, p Program) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// The program writes to a pipe of ours, so that a broken standard error cannot
	// stall or kill it.
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	outputEnded := make(chan struct{})
	go func() {
		defer close(outputEnded)
		defer r.Close()
		_, _ = io.Copy(p.Output, r)
	}()

	cmd := exec.Command(p.Path, p.Args...)
	cmd.Env = append(os.Environ(), p.Env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(p.Stdin), w, w
	cmd.SysProcAttr, cmd.WaitDelay = ownGroup(), outputWait
	err = cmd.Start()
	_ = w.Close()
	if err != nil {
		return err
	}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		err = cmd.Wait()
	}()

	select {
	case <-exited:
	case <-ctx.Done():
		terminate(cmd.Process)
		// Its children share the pipe, so the end of the output shows that they have gone too.
		if !closedWithin(StopGrace, exited, outputEnded) {
			kill(cmd.Process)
		}
		<-exited
	}
	closedWithin(outputWait, outputEnded)
	if cmd.ProcessState != nil && cmd.ProcessState.Success() {
		return nil // Wait also fails if a child of the program holds its input open.
	}
	return err
}

func closedWithin(limit time.Duration, channels ...<-chan struct{}) bool {
	timeout := time.After(limit)
	for _, c := range channels {
		select {
		case <-c:
		case <-timeout:
			return false
		}
	}
	return true
}
