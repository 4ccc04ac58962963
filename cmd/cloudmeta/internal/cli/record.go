package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/catalog"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/record"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/handler"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/internal/release"
)

type recordFlags struct{ watch, events bool }

func (a *app) recordCommand() *cobra.Command {
	var f recordFlags
	cmd := &cobra.Command{
		Use:   "record FILE",
		Short: "Record what this machine's service answers, safe to publish",
		Long: a.eventsHelp(`Make every read that the cloud has, and write what was asked, answered and
parsed to a file, failures included. Regions, zones, machine types, versions,
event types, times and statuses are kept. Every other value is replaced with a
made-up one of the same shape, and user data is left out.

"cloudmeta emulate --replay FILE" serves the file again, on any machine.`),
		Example: `  cloudmeta record machine.json
  cloudmeta record --watch notice.json   # stay, to capture a real notice`,
		Args:              wantArgs(1, 1, "a file"),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
		RunE:              a.run(commandSpec{}, func(ctx context.Context, args []string) error { return a.record(ctx, args[0], f) }),
	}
	cmd.Flags().BoolVar(&f.watch, "watch", false, "stay until stopped, and add each notice to the file")
	cmd.Flags().BoolVar(&f.events, "events", false, "read events even where that has a side effect")
	return cmd
}

func (a *app) record(ctx context.Context, file string, f recordFlags) error {
	if err := checkWritable(file); err != nil {
		return failure.Usage("name a file in a directory that exists, and that you can write", "%v", err)
	}
	provider, err := a.providerToRecord(ctx)
	if err != nil {
		return err
	}
	var seed [32]byte
	_, _ = rand.Read(seed[:]) // It never fails.
	r, err := record.New(provider, a.options(), seed)
	if err != nil {
		return err
	}
	defer r.Close()
	save := func() error {
		rec := r.Recording()
		rec.Program = "cloudmeta " + release.Describe()
		text, err := rec.Encode()
		if err != nil {
			return err
		}
		return handler.File(file).Save(context.WithoutCancel(ctx), text) // It syncs, since the machine may be about to go.
	}

	a.notef("recording %s", catalog.Title(provider))
	withEvents := f.events || f.watch || provider.About.EventsNote == ""
	if !withEvents {
		a.notef("%-12s skipped; --events reads them", "events")
	} else if note := provider.About.EventsNote; note != "" {
		a.notef("%s", note)
	}
	r.Read(ctx, withEvents, func(name string, err error) {
		outcome := "ok"
		if err != nil {
			outcome = failure.Cause(err)
		}
		a.notef("%-12s %s", name, outcome)
	})
	stoppedEarly := ctx.Err()
	if err := save(); err != nil {
		return err
	}
	if f.watch && stoppedEarly == nil {
		a.notef("watching for notices; Ctrl-C ends the recording")
		stoppedEarly = r.Watch(ctx, func(u imds.Update) {
			if err := save(); err != nil {
				a.warnf("%v", err)
			}
			for _, e := range u.Added {
				a.notef("%-12s %s", "notice", term.Event(e))
			}
		})
		if err := save(); err != nil {
			return err
		}
	}
	a.printRecorded(file, r.Summary())
	return a.failIfPartial(stoppedEarly)
}

// providerToRecord detects the cloud with a client of its own, so that the recording has no
// other cloud's probes.
func (a *app) providerToRecord(ctx context.Context) (imds.Provider, error) {
	c, err := a.connectToService(ctx, a.options())
	if f := failure.Of(err); errors.Is(err, imds.ErrNotDetected) {
		f.Hint = "to record a service that is failing, name its cloud with --provider"
		return imds.Provider{}, f
	} else if err != nil {
		return imds.Provider{}, err
	}
	defer c.Close()
	provider := a.services().Provider(c.Cloud())
	if c.Health().Workload.Standalone {
		return catalog.WithoutMachine(provider), nil
	}
	if a.cloud == "" && c.Health().Endpoint != "" { // It has probed.
		catalog.PauseAfterDetection(ctx, provider.Rate)
	}
	return provider, nil
}

func (a *app) printRecorded(file string, s record.Summary) {
	if a.wantsJSON() {
		a.printJSON(struct {
			File string `json:"file"`
			record.Summary
		}{file, s})
		return
	}
	const indent = len("Replaced: ")
	a.stdout.printf("Wrote:    %s\n", term.Escape(file))
	a.stdout.printf("Kept:     %s\n", term.Wrap(term.Escape(strings.Join(append([]string{"field names", "times", "statuses"}, s.Kept...), ", ")), indent))
	a.stdout.printf("Replaced: %s\n", term.Wrap(fmt.Sprintf("%s, %s, %s, and %s of names, IDs, tags, secrets and all else",
		term.Count(s.Addresses, "IP"), term.Count(s.MACs, "MAC"), term.Count(s.SSHKeys, "SSH key"), term.Count(s.Words, "word")), indent))
	a.stdout.printf("Left out: user data, scripts, web pages and other headers\n")
}

// checkWritable reports why a file could not be replaced by a rename, if it could not.
func checkWritable(path string) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	trial, err := os.CreateTemp(filepath.Dir(path), ".cloudmeta-")
	if err != nil {
		return fmt.Errorf("cannot write in %s: %w", filepath.Dir(path), errors.Unwrap(err))
	}
	return errors.Join(trial.Close(), os.Remove(trial.Name()))
}
