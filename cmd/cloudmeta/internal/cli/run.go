package cli

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/job"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/handler"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/internal/background"
)

// The exit codes that a shell gives for a program that it cannot start.
const (
	exitCannotRun exitCode = 126
	exitNotFound  exitCode = 127
)

func (a *app) runCommand() *cobra.Command {
	var due dueFlags
	var signal string
	cmd := &cobra.Command{
		Use:   "run [flags] -- PROGRAM [ARG...]",
		Short: "Run a job, and signal it before the machine is interrupted",
		Long: a.eventsHelp(`Run a program with this command's streams, terminal and signals, and exit with
its code. When an event is due, the program and its children get a signal. The
file that CLOUDMETA_NOTICE_FILE names then holds the event and its deadline, as
JSON. The program starts at once, and runs as usual where there is no cloud.`),
		Example: `  cloudmeta run -- python train.py
  cloudmeta run --signal USR1 --kind disruptive,advisory -- ./worker`,
		Args: func(cmd *cobra.Command, args []string) (err error) {
			if a.timeout.value > 0 {
				return failure.Usage("leave it out, or use timeout(1)", "run has no --timeout, because it lasts as long as its program")
			}
			if signal, err = choose("signal", strings.TrimPrefix(strings.ToLower(signal), "sig"), job.SignalNames()); err != nil {
				return err
			}
			if err := due.check(cmd); err != nil {
				return err
			}
			return wantArgs(1, len(args), "a program")(cmd, args)
		},
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
		RunE: a.run(commandSpec{}, func(ctx context.Context, args []string) error {
			a.stderr.neverBlock()
			return a.runJob(ctx, job.Job{Args: args, Signal: signal}, due.handlerOptions())
		}),
	}
	cmd.Flags().SetInterspersed(false) // What follows the program's name is its own, even without "--".
	cmd.Flags().StringVar(&signal, "signal", "", "the `name` of the signal: TERM (default), INT, HUP, QUIT, USR1, USR2 or KILL")
	completeFlag(cmd, "signal", job.SignalNames()...)
	due.add(cmd, 10*time.Minute, "the signal is sent")
	return cmd
}

func (a *app) runJob(ctx context.Context, j job.Job, options handler.Options) error {
	notices := make(chan struct{}, 1)
	n := &notifier{app: a, signal: strings.ToUpper(j.Signal), notices: notices}
	if dir, err := os.MkdirTemp("", "cloudmeta-"); err == nil {
		defer os.RemoveAll(dir)
		n.file = filepath.Join(dir, "notice.json")
	} else {
		a.warnf("the job will get no notice file: %v", err)
	}
	j.Env, j.Notices = []string{"CLOUDMETA_NOTICE_FILE=" + n.file}, notices
	if err := ctx.Err(); err != nil {
		return err
	}

	// From here on a signal is the job's business, and the watch lasts as long as the job.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	options.Drain, options.Restore = n.notify, n.clear
	connect := func(ctx context.Context, o *imds.Options) (*imds.Client, error) { return a.connect(ctx, *o) }
	watch := background.Watch{Connect: connect, Client: a.options(), Options: options, Warn: func(err error) {
		a.warnf("an interruption may come without notice: %v", err)
	}}
	j.OnStart = func() { watching.Go(func() { watch.Run(ctx) }) }

	code, err := a.sys.RunJob(j)
	if err == nil {
		return exitCode(code)
	}
	a.printError(&failure.Failure{Message: err.Error()})
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitNotFound
	}
	return exitCannotRun
}

// A notifier tells a job of its notices.
type notifier struct {
	*app
	signal  string
	file    string // empty if there is none
	notices chan<- struct{}

	mu          sync.Mutex
	deadline    time.Time // of the notice in the file
	signalledAt time.Time
}

// notify never fails, because the signal matters more than the file.
func (n *notifier) notify(_ context.Context, notice handler.Notice) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.file != "" && (notice.Deadline.Before(n.deadline) || n.deadline.Before(time.Now())) {
		n.deadline = notice.Deadline
		_ = os.Mkdir(filepath.Dir(n.file), 0o700) // A cleaner may have removed it during a long job.
		// With a rename, the job never reads half a file.
		err := os.WriteFile(n.file+".tmp", encodeNotice(notice), 0o600)
		if err == nil {
			err = os.Rename(n.file+".tmp", n.file)
		}
		if err != nil {
			n.warnf("cannot write the notice file: %v", err)
		}
	}
	if time.Since(n.signalledAt) < job.RepeatAfter {
		return nil
	}
	n.signalledAt = time.Now()
	n.printLabelled(term.Yellow, "cloudmeta: ", term.Event(notice.Event)+"; sending SIG"+n.signal)
	select {
	case n.notices <- struct{}{}:
	default: // One is waiting already.
	}
	return nil
}

// clear removes the file once the notices have gone.
func (n *notifier) clear(context.Context) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.deadline, n.signalledAt = time.Time{}, time.Time{}
	if err := os.Remove(n.file); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
