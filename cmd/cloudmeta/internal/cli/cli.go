// Package cli is the cloudmeta command, apart from its ties to the process.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/catalog"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/hook"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/openstack"
)

// A System is what the command touches, besides the clock and the environment.
type System struct {
	Stdout, Stderr                     io.Writer
	StdoutIsTerminal, StderrIsTerminal bool
	// StdoutClosed, if not nil, is closed when nobody reads Stdout any more.
	StdoutClosed <-chan struct{}

	// Providers are the clouds that the command knows; nil is cloudmeta.Providers.
	Providers []imds.Provider
	// Transport and Host are as in [imds.Options]; nil is the real thing.
	Transport http.RoundTripper
	Host      fs.FS
	// Exec runs the program of watch --exec.
	Exec func(context.Context, hook.Program) error
}

// An app is one run of the command.
type app struct {
	sys            System
	stdout, stderr *stream
	clouds         catalog.Catalog

	// The flags that every command has.
	provider, endpoint, output string
	configDrive                string
	source                     openstack.Source
	timeout                    duration
	verbose                    bool

	cloud   imds.Cloud // empty if it is to be detected
	started bool       // the command line was accepted
}

// Run runs the command line and returns the exit code. Cancelling ctx stands for
// a signal.
func Run(ctx context.Context, args []string, sys System) int {
	a := &app{sys: sys, stdout: newStream(sys.Stdout, sys.StdoutIsTerminal), stderr: newStream(sys.Stderr, sys.StderrIsTerminal)}
	a.clouds = sys.Providers
	if a.clouds == nil {
		a.clouds = cloudmeta.Providers()
	}
	root := a.rootCommand()
	root.SetArgs(append([]string{}, args...)) // nil would mean os.Args
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !a.started {
		err = usageError(cmd, err)
		if asksForJSON(args) { // parsing may have stopped short of the flag
			a.output = formatJSON
		}
	}

	isCheck := strings.HasPrefix(cmd.CommandPath(), "cloudmeta check")
	var code exitCode
	switch {
	case err == nil, errors.As(err, &code):
	case isCheck:
		code = a.checkFailed(err)
	default:
		code = a.fail(err)
	}
	if err := a.stdout.failure(); err != nil && !isClosedPipe(err) {
		a.complain(&failure.Failure{Message: "cannot write the result: " + err.Error()})
		if code == 0 && isCheck {
			code = checkUnknown
		} else if code == 0 {
			code = 1
		}
	}
	return int(code)
}

// An exitCode ends a command that has said all there is to say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }

func exitFor(kind string) exitCode { return exitCode(failure.ExitCode(kind)) }

// A spec says how a command treats the flags that all have.
type spec struct {
	timeout time.Duration // the default; zero is none
	format  string        // one that it has besides text and json
	// endless is set for a command that has no reason to go on once nobody reads it.
	endless bool
}

const defaultTimeout = 10 * time.Second

// run makes a cobra command's body of a function that is given a context with
// the command's deadline.
func (a *app) run(s spec, body func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := a.readGlobalFlags(s); err != nil {
			return err
		}
		a.started = true
		ctx, cancel := context.WithCancel(cmd.Context())
		defer cancel()
		if s.endless {
			done := ctx.Done()
			go func() {
				select {
				case <-a.sys.StdoutClosed:
				case <-a.stdout.broken:
				case <-done:
				}
				cancel()
			}()
		}
		if timeout := a.timeout.or(s.timeout); timeout > 0 {
			var stop context.CancelFunc
			ctx, stop = context.WithTimeout(ctx, timeout)
			defer stop()
		}
		return body(ctx, args)
	}
}

// read is run for a command that asks one client.
func (a *app) read(s spec, body func(ctx context.Context, c *imds.Client, args []string) error) func(*cobra.Command, []string) error {
	s.timeout = defaultTimeout
	return a.run(s, func(ctx context.Context, args []string) error {
		c, err := a.connect(ctx, a.options())
		if err != nil {
			return err
		}
		defer c.Close()
		return body(ctx, c, args)
	})
}

func asksForJSON(args []string) bool {
	for i, arg := range args {
		if (arg == "-o" || arg == "--output") && i+1 < len(args) {
			arg += "=" + args[i+1]
		}
		if slices.Contains([]string{"-ojson", "-o=json", "--output=json"}, strings.ToLower(arg)) {
			return true
		}
	}
	return false
}

// interrupted tells a signal or a closed pipe from the end of --timeout.
func interrupted(ctx context.Context) bool { return errors.Is(ctx.Err(), context.Canceled) }

// stopped ends a command that was interrupted. A reader that has seen enough is
// no failure.
func (a *app) stopped(ctx context.Context) error {
	select {
	case <-a.sys.StdoutClosed:
		return nil
	case <-a.stdout.broken:
		return nil
	default:
		return ctx.Err()
	}
}
