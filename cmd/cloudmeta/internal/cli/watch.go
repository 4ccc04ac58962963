package cli

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/hook"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
)

const defaultWithin = 15 * time.Minute

func (a *app) watchCommand() *cobra.Command {
	var options imds.WatchOptions
	var program hook.Program
	within := duration{value: defaultWithin}
	cmd := &cobra.Command{
		Use:   "watch [--exec PROGRAM [-- ARG...]]",
		Short: "Follow events, and run a program when one is due",
		Long: a.eventsHelp(`Print each change of the machine's events until a signal or --timeout ends the
command, with exit 0. An outage shows as "unknown", and the watch goes on, even
if the outage began before the cloud could be detected.

--exec runs a program, through no shell, once for each disruptive event that is
due, and again later if it fails. It gets the event as JSON on standard input,
and in CLOUDMETA_EVENT_ID, _KIND, _CODE, _DESCRIPTION, _NOT_BEFORE, _NOT_AFTER
and _STARTED. Its output goes to standard error.`),
		Example: `  cloudmeta watch -o json
  cloudmeta watch --exec ./drain.sh --within 5m
  cloudmeta watch --exec systemctl -- stop worker.service`,
		Args: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("exec") {
				if within.given {
					return failure.Usage("add --exec, or leave it out", "--within says when to run a program, but there is none")
				}
				return wantArgs(0, 0, "")(cmd, args)
			}
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return failure.Usage("put the program's arguments after --", "unexpected argument %q", args[0])
			}
			// Report a mistyped program now, and not when a notice arrives.
			if _, err := exec.LookPath(program.Path); err != nil {
				return failure.Usage("name one executable, as in --exec ./drain.sh; no shell is used, so put its arguments after --",
					"cannot run %q: %v", program.Path, errors.Unwrap(err))
			}
			program.Args = args
			return nil
		},
		RunE: a.run(commandSpec{stopWithReader: true}, func(ctx context.Context, _ []string) error {
			c, err := a.connectForWatch(ctx)
			if err != nil {
				if interrupted(ctx) {
					return nil
				}
				return err
			}
			defer c.Close()
			var runner *hook.Runner
			if program.Path != "" {
				runner, options.Resync = a.newRunner(ctx, c.Cloud(), program, within.value), time.Second
			}
			return a.watch(ctx, c, &options, runner)
		}),
	}
	cmd.Flags().StringVar(&program.Path, "exec", "", "run this `program` for each disruptive event that is due")
	cmd.Flags().Var(&within, "within", "how long before an event the program runs")
	addAllFlag(cmd, &options.Foreign)
	addFeedFlag(cmd, &options.Feeds)
	return cmd
}

// connectForWatch waits out an outage during detection, and shows it as the watch
// would show any other.
func (a *app) connectForWatch(ctx context.Context) (*imds.Client, error) {
	if err := a.checkDrive(ctx); err != nil {
		return nil, err
	}
	stop := ifDetectionLasts(func() {
		a.printUpdate(imds.Update{Err: &failure.Failure{Kind: "not_detected", Message: cloudUnknown}}, nil)
	})
	defer stop()
	options := a.options()
	options.WaitForCloud = true
	return a.find(ctx, a.source, options)
}

func (a *app) watch(ctx context.Context, c *imds.Client, options *imds.WatchOptions, runner *hook.Runner) error {
	if runner != nil {
		defer runner.Wait()
	}
	var last *imds.Update
	clockNoted := false
	for u, err := range c.Watch(ctx, options) {
		if err != nil && ctx.Err() == nil {
			return err
		}
		if err != nil {
			if last == nil && !interrupted(ctx) {
				// No feed answered in time, and printing nothing would look like "no events".
				a.printUpdate(imds.Update{Err: err}, nil)
			}
			break
		}
		if runner != nil {
			runner.Update(ctx, u) // before printing, which may block
		}
		// With --exec an update is repeated every second, so print only changes.
		if last == nil || len(u.Added)+len(u.Changed)+len(u.Removed) > 0 || unknownFeeds(u) != unknownFeeds(*last) {
			a.printUpdate(u, last)
		}
		clockNoted = clockNoted || a.noteClock(c)
		last = &u
	}
	return nil
}

// unknownFeeds says which feeds cannot be read, and why. It leaves out the count of
// attempts, so that the text stays the same for as long as the cause does.
func unknownFeeds(u imds.Update) string {
	if u.Err == nil {
		return ""
	}
	return failure.Cause(u.Err)
}

func (a *app) printUpdate(u imds.Update, last *imds.Update) {
	if a.wantsJSON() {
		a.printJSONLine(struct {
			Pending []eventJSON `json:"pending"`
			Added   []eventJSON `json:"added"`
			Changed []eventJSON `json:"changed"`
			Removed []eventJSON `json:"removed"`
			AsOf    timestamp   `json:"as_of,omitempty"`
			errorJSON
		}{newEventsJSON(u.Pending), newEventsJSON(u.Added), newEventsJSON(u.Changed), newEventsJSON(u.Removed), formatTime(u.AsOf), errorJSON{failure.Of(u.Err)}})
		return
	}
	line := func(color term.Color, label, text string) {
		now := formatTime(time.Now())
		if text = term.Escape(text); a.stdout.terminal {
			text = term.Wrap(text, len(now)+len(" unknown "))
		}
		a.stdout.printf("%s %s %s\n", now, a.stdout.style.Paint(color, fmt.Sprintf("%-7s", label)), text)
	}
	list := func(color term.Color, label string, events []imds.Event) {
		for _, e := range events {
			text := e.ID + ": " + term.Event(e)
			if e.Foreign {
				text += " for " + strings.Join(e.Resources, ",")
			}
			line(color, label, text)
		}
	}
	list(term.Red, "added", u.Added)
	list(term.Yellow, "changed", u.Changed)
	list(term.Green, "removed", u.Removed)
	switch {
	case u.Err != nil && (last == nil || unknownFeeds(u) != unknownFeeds(*last)):
		line(term.Yellow, "unknown", unknownFeeds(u))
		if hint := failure.Of(u.Err).Hint; hint != "" {
			a.printLabelled(term.Bold, "hint: ", hint)
		}
	case u.Err == nil && len(u.Pending) == 0:
		line(term.Green, "ok", "no events")
	case u.Err == nil && last != nil && last.Err != nil:
		line(term.Green, "ok", "every feed answers; "+term.Count(len(u.Pending), "event")+" pending")
	}
}

func (a *app) newRunner(ctx context.Context, cloud imds.Cloud, program hook.Program, within time.Duration) *hook.Runner {
	return &hook.Runner{
		Within: within,
		Act: func(ctx context.Context, e imds.Event) error {
			a.notef("running %s for %s", program.Path, e.ID)
			p := program
			p.Env, p.Stdin = eventEnv(cloud, e), encodeJSON(newEventJSON(e), "")
			return a.sys.Exec(ctx, p)
		},
		Done: func(e imds.Event, err error, pause time.Duration) {
			switch {
			case err == nil:
				a.notef("%s succeeded for %s", program.Path, e.ID)
			case ctx.Err() != nil:
				a.notef("%s was stopped for %s: %v", program.Path, e.ID, err)
			default:
				a.notef("%s failed for %s: %v; trying again in %s", program.Path, e.ID, err, term.Duration(pause))
			}
		},
	}
}

func eventEnv(cloud imds.Cloud, e imds.Event) []string {
	// The system refuses to start a program with a NUL or an overlong value.
	const maxValue = 4096
	env := []string{"CLOUDMETA_CLOUD=" + string(cloud)}
	for _, f := range []field{
		{"ID", e.ID}, {"KIND", e.Kind}, {"CODE", e.Code}, {"DESCRIPTION", e.Description},
		{"NOT_BEFORE", formatTime(e.NotBefore)}, {"NOT_AFTER", formatTime(e.NotAfter)}, {"STARTED", e.Started},
	} {
		env = append(env, "CLOUDMETA_EVENT_"+f.name+"="+term.Truncate(withoutNUL(fmt.Sprint(f.value)), maxValue))
	}
	return env
}
