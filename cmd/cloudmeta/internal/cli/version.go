package cli

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version of this program",
		Long:    "Print the version of this program, and the Go release and platform of its build.",
		Example: "  cloudmeta version",
		RunE: a.run(commandSpec{}, func(context.Context, []string) error {
			if a.wantsJSON() {
				a.printJSON(map[string]string{"version": release(), "go": runtime.Version(), "os": runtime.GOOS, "arch": runtime.GOARCH})
			} else {
				a.stdout.printf("cloudmeta version %s\n", version())
			}
			return nil
		}),
	}
}

// release is the version of the module that the program was built from.
func release() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(unknown)"
}

func version() string {
	return fmt.Sprintf("%s %s %s/%s", release(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
