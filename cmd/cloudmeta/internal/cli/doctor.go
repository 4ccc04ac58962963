package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/doctor"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/internal/release"
	"github.com/cloudmeta/cloudmeta/openstack"
)

// doctorCheckTimeout is how long a silent service is given, unless --timeout is set.
const doctorCheckTimeout = 5 * time.Second

func (a *app) doctorCommand() *cobra.Command {
	var config doctor.Config
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find out what is wrong with metadata here",
		Long: a.eventsHelp(`Test each step between this process and its metadata, then give a verdict, the
likely cause and the fix. Run it where the trouble is, such as inside the pod.

The report has the time and this program's version. It holds no secret, and is
safe to paste into a public bug report. For the cloud's support, --show-id adds
the machine's ID.

Exit 0 means healthy. A request that gets no answer is given 5 s, or all of
--timeout. With --timeout, detection also keeps trying while the service is
failing or slow.`),
		Example: `  cloudmeta doctor
  cloudmeta doctor --show-id > report.txt
  kubectl exec my-pod -- cloudmeta doctor -o json`,
		RunE: a.run(commandSpec{timeout: defaultTimeout}, func(ctx context.Context, _ []string) error {
			if err := a.checkDrivePath(); err != nil {
				return err
			}
			config.Cloud, config.Options, config.Version = a.cloud, a.options(), release.Describe()
			config.Detect = func(ctx context.Context, o imds.Options) (*imds.Client, error) {
				o.WaitForCloud = a.timeout.given
				stop := ifDetectionLasts(a.noteCloudUnknown)
				defer stop()
				return a.find(ctx, a.source, o)
			}
			config.Services, config.Drive, config.BootTime = a.services(), a.drive(), a.sys.BootTime
			config.SkipDrive, config.SkipService = a.source == openstack.SourceHTTP, a.source == openstack.SourceDrive
			if !a.timeout.given {
				config.CheckTimeout = doctorCheckTimeout
			}
			config.OnNote = func(text string) { a.printLabelled(term.Yellow, "note: ", text) }
			config.OnCheck = func(c doctor.Check) {
				if !a.wantsJSON() && !interrupted(ctx) {
					c.Write(a.stdout, a.stdout.style)
				}
			}
			report, err := doctor.Run(ctx, config)
			if err != nil {
				return err
			}
			problem := report.Failure()
			if a.wantsJSON() {
				a.printJSON(struct {
					doctor.Report
					errorJSON
				}{report, errorJSON{problem}})
			} else {
				report.WriteVerdict(a.stdout, a.stdout.style)
			}
			if problem != nil {
				return exitFor(problem.Kind)
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&config.SkipEvents, "no-events", false, "do not ask for events")
	cmd.Flags().BoolVar(&config.ShowID, "show-id", false, "put the machine's ID in the report, for a support ticket")
	a.addCredentialFlags(cmd, &config.Credentials)
	return cmd
}
