// Command cloudmeta reads, watches and diagnoses the instance metadata service
// of the cloud that it runs on. Run "cloudmeta help" for its commands.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/cli"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/hook"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/job"
)

func main() {
	// Catch SIGPIPE, since being killed by it would orphan a program that watch has
	// started. It is not ignored, because the program would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	ctx, cancel := context.WithCancel(context.Background())
	signals, received := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		received <- <-signals
		signal.Stop(signals) // so that a second signal kills the process
		cancel()
	}()

	var ranJob, ctrlC bool
	code := cli.Run(ctx, os.Args[1:], cli.System{
		Stdout: os.Stdout, StdoutIsTerminal: isTerminal(os.Stdout), StdoutClosed: readerGone(os.Stdout),
		Stderr: os.Stderr, StderrIsTerminal: isTerminal(os.Stderr),
		Exec: hook.Run,
		RunJob: func(j job.Job) (int, error) {
			ranJob = true // The exit code is the job's own.
			code, err := job.Run(j)
			if ctrlC = errors.Is(err, job.ErrCtrlC); ctrlC {
				return code, nil
			}
			return code, err
		},
	})
	if ctrlC {
		job.DieOfCtrlC()
	}
	if !ranJob && code == failure.ExitCanceled && ctx.Err() != nil && <-received == syscall.SIGTERM {
		code = 128 + int(syscall.SIGTERM)
	}
	os.Exit(code)
}

func isTerminal(f *os.File) bool {
	info, err := f.Stat()
	if err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return false
	}
	if runtime.GOOS == "windows" {
		return true // SameFile cannot tell devices apart there
	}
	null, err := os.Stat(os.DevNull)
	return err != nil || !os.SameFile(info, null)
}
