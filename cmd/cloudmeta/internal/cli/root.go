package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/catalog"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/internal/release"
)

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:  "cloudmeta",
		Long: term.Wrap("Read, watch and diagnose the instance metadata service of "+catalog.Or(a.clouds.Titles())+". The cloud is detected.", 0),
		Example: `  cloudmeta demo                      see it work; needs no cloud
  cloudmeta doctor                    find out why metadata fails here
  cloudmeta instance region           print one fact
  cloudmeta watch --exec ./drain.sh   act on a Spot notice`,
		Version:       release.Describe(),
		SilenceErrors: true,
		SilenceUsage:  true,
		Args:          cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			return needSubcommand(cmd, args)
		},
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetUsageTemplate(strings.NewReplacer(
		".FlagUsages ", ".FlagUsagesWrapped 80 ",
		"{{if .Runnable}}", "{{if not .HasAvailableSubCommands}}",
		" for more information about a command.", " for more about a command.",
	).Replace(root.UsageTemplate()))
	a.addGlobalFlags(root)

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			if cmd.Args == nil {
				cmd.Args = wantArgs(0, 0, "")
			}
			if cmd.ValidArgsFunction == nil {
				cmd.ValidArgsFunction = cobra.NoFileCompletions
			}
			root.AddCommand(cmd)
		}
	}
	group("Read", a.instanceCommand(), a.networkCommand(), a.tagsCommand(), a.sshKeysCommand(), a.userDataCommand(),
		a.credentialsCommand(), a.attestCommand(), a.getCommand(), a.detectCommand(), a.waitCommand())
	group("Interruptions", a.eventsCommand(), a.watchCommand(), a.runCommand(), a.approveCommand(), a.checkCommand())
	group("Diagnose", a.doctorCommand(), a.probeCommand(), a.recordCommand(), a.versionCommand())
	group("Try without a cloud", a.demoCommand(), a.emulateCommand())

	// Cobra's help and completion commands would exit 0 for a mistyped argument.
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, args []string) error {
				if found, rest, _ := root.Find(args); found.HasSubCommands() && len(rest) > 0 {
					return needSubcommand(found, rest)
				}
				return nil
			}
		case "completion":
			cmd.Short, cmd.Args, cmd.RunE = "Print a shell's completion script", cobra.ArbitraryArgs, needSubcommand
		}
	}
	return root
}

// needSubcommand is the RunE of a command that only groups others. It is reached
// when the subcommand is missing or unknown.
func needSubcommand(cmd *cobra.Command, args []string) error {
	var names []string
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			names = append(names, sub.Name())
		}
	}
	if len(args) == 0 {
		return failure.Usage(failure.Choose(names...), "%s needs a command", cmd.Name())
	}
	message := fmt.Sprintf("unknown command %q", args[0])
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		message += "; did you mean " + strings.Join(near, " or ") + "?"
	}
	return failure.Usage(failure.Choose(names...), "%s", message)
}

// wantArgs checks the number of arguments. If one is missing, the error says that
// the command needs "what".
func wantArgs(least, most int, what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		hint := "usage: " + cmd.UseLine()
		switch {
		case len(args) < least, least > 0 && args[0] == "":
			return failure.Usage(hint, "%s needs %s", cmd.Name(), what)
		case len(args) > most:
			return failure.Usage(hint, "unexpected argument %q", args[most])
		}
		return nil
	}
}

// usageError describes an error from reading the command line.
func usageError(cmd *cobra.Command, err error) error {
	f := failure.Of(err)
	if f.Kind == failure.KindUsage {
		return f
	}
	hint := fmt.Sprintf("see %s --help", cmd.CommandPath())
	if strings.HasPrefix(f.Message, "unknown ") {
		var names []string
		for _, flag := range collect(cmd.Flags().VisitAll) {
			names = append(names, "--"+flag.Name)
		}
		hint = failure.Choose(names...)
	}
	return failure.Usage(hint, "%s", f.Message)
}

// collect returns the items that visit passes to its callback. Being generic, it
// saves importing the flag package for the callback's type.
func collect[T any](visit func(func(T))) (all []T) {
	visit(func(item T) { all = append(all, item) })
	return all
}
