package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
)

// A field is one fact about an instance. Its name is its path in the JSON.
type field struct {
	name  string
	value any // a string, which is empty if unknown, or a bool
}

func instanceFields(i imds.Instance) []field {
	return []field{
		{"cloud", string(i.Cloud)}, {"id", i.ID}, {"name", i.Name}, {"hostname", i.Hostname}, {"type", i.Type},
		{"image", i.Image}, {"account", i.Account}, {"region", i.Region}, {"zone", i.Zone}, {"zone_id", i.ZoneID},
		{"resource_id", i.ResourceID}, {"resource_group", i.ResourceGroup}, {"scale_set", i.ScaleSet},
		{"fault_domain", i.FaultDomain}, {"spot", i.Spot}, {"platform", i.Platform},
		{"kubernetes.provider_id", i.Kubernetes.ProviderID}, {"kubernetes.region", i.Kubernetes.Region},
		{"kubernetes.zone", i.Kubernetes.Zone}, {"stale", i.Stale},
	}
}

func (a *app) instanceCommand() *cobra.Command {
	var names []string
	for _, f := range instanceFields(imds.Instance{}) {
		names = append(names, f.name)
	}
	var only []string // the field that was asked for, if one was
	return &cobra.Command{
		Use:   "instance [FIELD]",
		Short: "Print the machine's ID, type, region and zone",
		Long: "Print the machine's identity, or one field of it. With -o env, print\nassignments that are safe to eval, or to use as a systemd EnvironmentFile.\n\n" +
			term.Wrap("Fields: "+strings.Join(names, ", ")+". Asking for one that this machine lacks exits 3.", 0),
		Example: `  cloudmeta instance
  cloudmeta instance kubernetes.provider_id
  vars=$(cloudmeta instance -o env) && eval "$vars" && echo "$CLOUDMETA_ZONE"`,
		ValidArgsFunction: cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp),
		Args: cobra.MatchAll(wantArgs(0, 1, ""), func(_ *cobra.Command, args []string) (err error) {
			if len(args) == 1 {
				only, err = chooseEach("field", []string{strings.ReplaceAll(args[0], "-", "_")}, names)
			}
			return err
		}),
		RunE: a.runWithClient(commandSpec{format: formatEnv}, func(ctx context.Context, c *imds.Client, _ []string) error {
			instance, err := c.Instance(ctx)
			if err != nil {
				return err
			}
			fields := instanceFields(instance)
			if only != nil {
				fields = slices.DeleteFunc(fields, func(f field) bool { return f.name != only[0] })
				if fields[0].value == "" {
					return &failure.Failure{Kind: "not_found", Message: fmt.Sprintf("%s gives no %s for this machine", c.Cloud(), only[0])}
				}
			}
			switch {
			case a.wantsJSON():
				a.printJSON(fieldsToJSON(fields))
			case a.output == formatEnv:
				a.printEnv(fields)
			case only != nil:
				a.stdout.printf("%s\n", term.Escape(fmt.Sprint(fields[0].value)))
			default:
				var rows [][]string
				for _, f := range fields {
					if f.value != "" && f != (field{"stale", false}) {
						rows = append(rows, []string{f.name, fmt.Sprint(f.value)})
					}
				}
				a.printTable(rows)
			}
			a.noteStale(instance.Freshness)
			return nil
		}),
	}
}

// fieldsToJSON makes a JSON object of the fields that are not empty. A name with a
// dot goes into a nested object.
func fieldsToJSON(fields []field) map[string]any {
	object := make(map[string]any)
	for _, f := range fields {
		switch outer, inner, nested := strings.Cut(f.name, "."); {
		case f.value == "":
		case !nested:
			object[outer] = f.value
		case object[outer] == nil:
			object[outer] = map[string]any{inner: f.value}
		default:
			object[outer].(map[string]any)[inner] = f.value
		}
	}
	return object
}

// printEnv prints shell assignments. It assigns empty fields too, so that no
// variable keeps an old value.
func (a *app) printEnv(fields []field) {
	for _, f := range fields {
		value := fmt.Sprint(f.value)
		if a.stdout.terminal {
			value = term.Escape(value)
		}
		name := strings.ToUpper(strings.ReplaceAll(f.name, ".", "_"))
		a.stdout.printf("CLOUDMETA_%s=%s\n", name, quoteForEnv(value))
	}
}

// quoteForEnv quotes a value so that sh and systemd read it alike. Systemd does not
// know the shell's way to put a single quote inside single quotes, but the two agree
// on double quotes.
func quoteForEnv(value string) string {
	// Systemd rejects a whole file for one of these, or for text that is not UTF-8.
	value = strings.Map(func(r rune) rune {
		if r == 0 || r == '\uFEFF' || unicode.Is(unicode.Noncharacter_Code_Point, r) {
			return unicode.ReplacementChar
		}
		return r
	}, value)
	if !strings.Contains(value, "'") {
		return "'" + value + "'"
	}
	return `"` + strings.NewReplacer(`"`, `\"`, `\`, `\\`, `$`, `\$`, "`", "\\`").Replace(value) + `"`
}
