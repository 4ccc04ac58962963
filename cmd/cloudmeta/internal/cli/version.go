package cli

import (
	"context"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/cloudmeta/cloudmeta/internal/release"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version of this program",
		Long:    "Print the version of this program, and the Go release and platform of its build.",
		Example: "  cloudmeta version",
		RunE: a.run(commandSpec{}, func(context.Context, []string) error {
			if a.wantsJSON() {
				a.printJSON(map[string]string{"version": release.Version(), "go": runtime.Version(), "os": runtime.GOOS, "arch": runtime.GOARCH})
			} else {
				a.stdout.printf("cloudmeta version %s\n", release.Describe())
			}
			return nil
		}),
	}
}
