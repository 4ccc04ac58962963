package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/catalog"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/probe"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
)

const defaultProbeSpan = 30 * time.Second

func (a *app) probeCommand() *cobra.Command {
	var path string
	var every duration
	span, limit := duration{value: defaultProbeSpan}, duration{value: 2 * time.Second}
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
		Args: cobra.MatchAll(wantArgs(0, 0, ""), func(*cobra.Command, []string) error {
			if every.given && every.value == 0 || limit.value == 0 {
				return failure.Usage("try 1s", "--every and --request-timeout must be more than 0")
			}
			return checkNotURL(path)
		}),
		RunE: a.run(commandSpec{stopWithReader: true}, func(ctx context.Context, _ []string) error {
			provider, err := a.findProbeTarget(ctx, span.value)
			if err != nil {
				return err
			}
			samplePath := provider.About.SamplePath
			switch {
			case provider.Get == nil:
				return &failure.Failure{Kind: "unsupported", Message: fmt.Sprintf("the %s provider cannot read a path", provider.Cloud), Hint: "use cloudmeta doctor"}
			case path == "" && samplePath == "":
				return failure.Usage("name one with --path", "%s has no usual path to ask for", provider.Cloud)
			}
			c, err := catalog.Open(provider, probe.Options(a.options()))
			if err != nil {
				return err
			}
			defer c.Close()
			p := probe.Prober{Client: c, Path: cmp.Or(path, samplePath), Every: every.or(catalog.GentleInterval(provider.Rate)), Limit: limit.value}
			if strings.Contains(path, "?") {
				a.printLabelled(term.Yellow, "note: ", `probe sends no query, so the "?" is part of the path`)
			}
			p.MustExist = p.Path == samplePath
			return a.probe(ctx, p, span.value)
		}),
	}
	flags := cmd.Flags()
	flags.Var(&every, "every", "time between requests (default 1s, or more where the rate limit is low)")
	flags.Var(&span, "for", "time to go on, 0 until stopped")
	flags.Var(&limit, "request-timeout", "time to wait for each answer")
	flags.StringVar(&path, "path", "", "ask for this `path` instead of the machine's ID")
	return cmd
}

// findProbeTarget returns the provider of the service to probe. If the service is
// failing, detection goes on for as long as the probe would, and never for less
// than the default span.
func (a *app) findProbeTarget(ctx context.Context, span time.Duration) (imds.Provider, error) {
	var sentRequests atomic.Bool
	detectCtx := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(string) { sentRequests.Store(true) }})
	if span > 0 {
		var cancel context.CancelFunc
		detectCtx, cancel = context.WithTimeout(detectCtx, max(span, defaultProbeSpan))
		defer cancel()
	}
	options := a.options()
	options.WaitForCloud = true
	stop := ifDetectionLasts(a.noteCloudUnknown)
	c, err := a.connectToService(detectCtx, options)
	stop()
	if err != nil {
		return imds.Provider{}, err
	}
	_ = c.Close()
	provider := a.services().Provider(c.Cloud())
	if sentRequests.Load() {
		catalog.PauseAfterDetection(ctx, provider.Rate)
	}
	return provider, nil
}

func (a *app) probe(ctx context.Context, p probe.Prober, span time.Duration) error {
	var summary probe.Summary
	timeline := probe.Timeline{W: a.stdout, Style: a.stdout.style}
	if !a.wantsJSON() {
		until := "until stopped"
		if span > 0 {
			until = "for " + term.Duration(span)
		}
		a.stdout.printf("%s: GET %s every %s %s\n%s\n", p.Client.Cloud(), term.Escape(p.Path), term.Duration(p.Every), until, a.stdout.style.Paint(term.Dim, probe.Legend))
	}
	err := p.Run(ctx, span, func(s probe.Sample) {
		summary.Add(s)
		if !a.wantsJSON() {
			timeline.Add(s)
		}
	})
	switch {
	case err != nil:
		return err
	case summary.Requests == 0 && interrupted(ctx):
		return a.interruptError(ctx)
	case summary.Requests == 0:
		return &failure.Failure{Kind: "timeout", Message: "time ran out before the first request ended", Hint: "allow a longer --timeout"}
	}
	problem := summary.Finish()
	if a.wantsJSON() {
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
	if problem.Hint != "" && !a.wantsJSON() {
		a.printLabelled(term.Bold, "hint: ", problem.Hint)
	}
	return exitFor(problem.Kind)
}
