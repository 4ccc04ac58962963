package cli

import (
	"cmp"
	"context"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/probe"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/openstack"
)

func (a *app) probeCommand() *cobra.Command {
	var path string
	var every duration
	span, limit := duration{value: 30 * time.Second}, duration{value: 2 * time.Second}
	cmd := &cobra.Command{
		Use:   "probe",
		Short: "Measure latency and failures over time",
		Long: `Repeat one request with no retry or cache, and show a timeline, latency
percentiles and failures by kind. It is for faults that come and go. Ctrl-C ends
it early, with the summary.

Exit 0 means that no request failed. Otherwise the code is that of the commonest
failure.`,
		Example: `  cloudmeta probe
  cloudmeta probe --every 500ms --for 10m -o json
  cloudmeta probe --path /metadata/scheduledevents --request-timeout 30s`,
		Args: cobra.MatchAll(arguments(0, 0, ""), func(*cobra.Command, []string) error {
			if every.given && every.value == 0 || limit.value == 0 {
				return failure.Usage("try 1s", "--every and --request-timeout must be more than 0")
			}
			return nil
		}),
		RunE: a.run(spec{endless: true}, func(ctx context.Context, _ []string) error {
			// Detection has retries, so that one fault does not end the command.
			var probed atomic.Bool
			found, err := a.connectToService(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(string) { probed.Store(true) }}), a.options())
			if err != nil {
				return err
			}
			_ = found.Close()
			c, err := a.open(found.Cloud(), openstack.SourceHTTP, probe.Bare(a.options()))
			if err != nil {
				return err
			}
			defer c.Close()
			p := probe.Prober{Client: c, Path: cmp.Or(path, probe.DefaultPath(c.Cloud())), Every: every.or(time.Second), Limit: limit.value}
			if c.Cloud() == imds.OpenStack {
				p.Every = every.or(2 * time.Second) // half of what Neutron's limit allows
			}
			if probed.Load() {
				// Detection's requests count against the rate limit, and must not show as a fault.
				pause := map[imds.Cloud]time.Duration{imds.Azure: 1050 * time.Millisecond, imds.OpenStack: 2100 * time.Millisecond}
				select {
				case <-time.After(pause[c.Cloud()]):
				case <-ctx.Done():
				}
			}
			return a.probe(ctx, p, span.value)
		}),
	}
	flags := cmd.Flags()
	flags.Var(&every, "every", "time between requests (default 1s; OpenStack 2s)")
	flags.Var(&span, "for", "time to go on, 0 until stopped")
	flags.Var(&limit, "request-timeout", "time to wait for each answer")
	flags.StringVar(&path, "path", "", "ask for this `path` instead of the machine's ID")
	return cmd
}

func (a *app) probe(ctx context.Context, p probe.Prober, span time.Duration) error {
	var summary probe.Summary
	timeline := probe.Timeline{W: a.stdout, Style: a.stdout.style}
	if !a.json() {
		until := "until stopped"
		if span > 0 {
			until = "for " + term.Duration(span)
		}
		a.stdout.printf("%s: GET %s every %s %s\n%s\n", p.Client.Cloud(), term.Escape(p.Path), term.Duration(p.Every), until, a.stdout.style.Paint(term.Dim, probe.Legend))
	}
	err := p.Run(ctx, span, func(s probe.Sample) {
		if summary.Add(s); !a.json() {
			timeline.Add(s)
		}
	})
	switch {
	case err != nil:
		return err
	case summary.Requests == 0 && interrupted(ctx):
		return a.stopped(ctx)
	case summary.Requests == 0:
		return &failure.Failure{Kind: "timeout", Message: "time ran out before the first request ended", Hint: "allow a longer --timeout"}
	}
	problem := summary.Finish()
	if a.json() {
		a.printJSON(struct {
			Cloud imds.Cloud `json:"cloud"`
			Path  string     `json:"path"`
			probe.Summary
			errorJSON
		}{p.Client.Cloud(), p.Path, summary, errorJSON{problem}})
	} else {
		a.stdout.printf("\n\n")
		summary.Write(a.stdout)
	}
	if problem == nil {
		return nil
	}
	if problem.Hint != "" && !a.json() {
		a.remark(term.Bold, "hint: ", problem.Hint)
	}
	return exitFor(problem.Kind)
}
