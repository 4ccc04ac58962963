package hook

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// stopGrace is how long a program has between SIGTERM and being killed.
const stopGrace = 10 * time.Second

// A Program is one run of an executable.
type Program struct {
	Path  string
	Args  []string
	Env   []string // added to this process's own
	Stdin []byte
}

// Process returns a function that runs a program, through no shell, with both
// its outputs going to output.
func Process(output *os.File) func(context.Context, Program) error {
	return func(ctx context.Context, p Program) error {
		cmd := exec.CommandContext(ctx, p.Path, p.Args...)
		cmd.Env = append(os.Environ(), p.Env...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(p.Stdin), output, output
		cmd.WaitDelay = stopGrace
		cmd.Cancel = func() error {
			if cmd.Process.Signal(syscall.SIGTERM) != nil {
				return cmd.Process.Kill() // Windows has nothing gentler
			}
			return nil
		}
		err := cmd.Run()
		if cmd.ProcessState != nil && cmd.ProcessState.Success() {
			return nil // Run also fails if the program was told to stop, or a child of it holds its input open
		}
		return err
	}
}
