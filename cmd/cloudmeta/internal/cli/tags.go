package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
)

func (a *app) tagsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "tags [KEY]",
		Short: "Print the machine's tags",
		Long: `Print the machine's tags as KEY=VALUE lines, or the value of one tag. Some
clouds call them custom metadata or properties. If the cloud hides the tags, or
there is none with that key, exit 3.

With -o env, print assignments such as CLOUDMETA_TAG_TEAM='core', for sh or a
systemd EnvironmentFile. If two keys with different values would get the same
name, both are left out and the command exits 1.`,
		Example: `  team=$(cloudmeta tags team)
  vars=$(cloudmeta tags -o env) && eval "$vars" && echo "$CLOUDMETA_TAG_TEAM"`,
		Args: cobra.MatchAll(wantArgs(0, 1, ""), func(_ *cobra.Command, args []string) error {
			if len(args) == 1 && args[0] == "" { // most likely a variable that is not set
				return failure.Usage("leave it out to list every tag", "the tag's key is empty")
			}
			return nil
		}),
		RunE: a.runWithClient(commandSpec{format: formatEnv}, func(ctx context.Context, c *imds.Client, args []string) error {
			tags, err := c.Tags(ctx)
			if err != nil {
				return err
			}
			oneKey := len(args) == 1
			if oneKey {
				value, found := tags.Values[args[0]]
				if !found {
					f := failure.Of(absentUnlessStale(c.Cloud(), fmt.Sprintf("tag %q", args[0]), tags.Freshness))
					f.Hint = "letter case matters; an entry that holds a script or a key may not count as a tag, but get can read it"
					return f
				}
				tags.Values = map[string]string{args[0]: value}
			}
			switch {
			case a.wantsJSON():
				a.printJSON(struct {
					Tags  map[string]string `json:"tags"`
					Stale bool              `json:"stale"`
				}{tags.Values, tags.Stale})
			case a.output == formatEnv:
				var fields []field
				if fields, err = tagsAsEnv(tags.Values); !oneKey {
					fields = append(fields, field{"tags_stale", tags.Stale})
				}
				a.printEnv(fields)
			case oneKey:
				// A tag can hold a whole script, which escaping would spoil.
				a.printBytes([]byte(tags.Values[args[0]] + "\n"))
			default:
				for _, key := range slices.Sorted(maps.Keys(tags.Values)) {
					a.stdout.printf("%s\n", term.Escape(key+"="+tags.Values[key]))
				}
			}
			a.noteStale(tags.Freshness)
			return a.failIfPartial(err)
		}),
	}
}
