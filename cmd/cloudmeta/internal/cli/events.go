package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/catalog"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
)

// eventsHelp returns a command's help text, followed by what asking for events
// does on the clouds where it has a side effect.
func (a *app) eventsHelp(text string) string {
	for _, p := range a.clouds {
		if p.About.EventsNote != "" {
			text += "\n\n" + term.Wrap("Note that "+p.About.EventsNote+".", 0)
		}
	}
	return text
}

type eventJSON struct {
	ID                 string         `json:"id"`
	Kind               imds.EventKind `json:"kind"`
	Code               string         `json:"code,omitempty"`
	Description        string         `json:"description,omitempty"`
	Initiator          imds.Initiator `json:"initiator,omitempty"`
	IssuedAt           timestamp      `json:"issued_at,omitempty"`
	NotBefore          timestamp      `json:"not_before,omitempty"`
	NotAfter           timestamp      `json:"not_after,omitempty"`
	Estimated          bool           `json:"estimated"`
	ClockOffsetSeconds int64          `json:"clock_offset_seconds,omitempty"`
	DurationSeconds    *float64       `json:"duration_seconds,omitempty"`
	Started            bool           `json:"started"`
	Disruptive         bool           `json:"disruptive"`
	Foreign            bool           `json:"foreign"`
	Approvable         bool           `json:"approvable"`
	Resources          []string       `json:"resources"`
	Feed               string         `json:"feed"`
}

func newEventJSON(e imds.Event) eventJSON {
	out := eventJSON{
		ID: e.ID, Kind: e.Kind, Code: e.Code, Description: e.Description,
		Initiator: e.Initiator, IssuedAt: formatTime(e.IssuedAt),
		NotBefore: formatTime(e.NotBefore), NotAfter: formatTime(e.NotAfter), Estimated: e.Estimated,
		ClockOffsetSeconds: term.Seconds(e.ClockOffset),
		Started:            e.Started, Disruptive: e.Kind.Disruptive(), Foreign: e.Foreign, Approvable: e.Approvable,
		Resources: append([]string{}, e.Resources...), Feed: e.Feed,
	}
	if seconds := e.Duration.Seconds(); e.DurationKnown {
		out.DurationSeconds = &seconds
	}
	return out
}

func newEventsJSON(events []imds.Event) []eventJSON {
	out := []eventJSON{}
	for _, e := range events {
		out = append(out, newEventJSON(e))
	}
	return out
}

func addFeedFlag(cmd *cobra.Command, feeds *[]string) {
	cmd.Flags().StringSliceVar(feeds, "feed", nil, "read only the feeds with these `names`; doctor lists them")
}

func addAllFlag(cmd *cobra.Command, all *bool) {
	cmd.Flags().BoolVar(all, "all", false, "include the events that the cloud reports for other VMs in this one's group")
}

func (a *app) eventsCommand() *cobra.Command {
	var options imds.EventsOptions
	cmd := &cobra.Command{
		Use:   "events",
		Short: "List pending preemptions and maintenance",
		Long: a.eventsHelp(`List the pending events. A cloud publishes them through one or more sources,
called feeds. Exit 0 means that every feed answered. If one did not, the events
of the others are printed and the command fails.`),
		Example: `  cloudmeta events
  cloudmeta events --all --timeout 3m -o json`,
		RunE: a.runWithClient(commandSpec{}, func(ctx context.Context, c *imds.Client, _ []string) error {
			events, err := c.Events(ctx, &options)
			switch {
			case err != nil && len(events) == 0:
				return a.explainSlowEvents(c.Cloud(), err) // an empty list would look like "no events"
			case a.wantsJSON():
				a.printJSON(struct {
					Events []eventJSON `json:"events"`
					errorJSON
				}{newEventsJSON(events), errorJSON{failure.Of(err)}})
			case len(events) == 0:
				a.stdout.printf("no events\n")
			default:
				a.printEvents(events, options.Foreign)
			}
			a.noteClock(c)
			return a.failIfPartial(err)
		}),
	}
	addAllFlag(cmd, &options.Foreign)
	addFeedFlag(cmd, &options.Feeds)
	return cmd
}

// noteClock warns if the machine's clock is wrong, and reports whether it did.
func (a *app) noteClock(c *imds.Client) bool {
	offset := c.Health().ClockOffset
	if offset != 0 {
		a.printLabelled(term.Yellow, "note: ", term.Clock(offset)+"; the time left before an event is the shorter by either clock")
	}
	return offset != 0
}

// explainSlowEvents adds the provider's hint to a timeout, if it has one.
func (a *app) explainSlowEvents(cloud imds.Cloud, err error) error {
	f := failure.Of(err)
	if f.Kind == "timeout" && f.Hint == "" {
		f.Hint = a.clouds.Provider(cloud).About.Advice[catalog.VerdictEventsSlow].Brief
	}
	return f
}

// printEvents prints a table, without the columns that no event has a value for.
func (a *app) printEvents(events []imds.Event, withMachines bool) {
	rows := make([][]string, 1+len(events))
	column := func(title string, cell func(imds.Event) string) {
		if !slices.ContainsFunc(events, func(e imds.Event) bool { return cell(e) != "" }) {
			return
		}
		rows[0] = append(rows[0], title)
		for i, e := range events {
			rows[1+i] = append(rows[1+i], cmp.Or(cell(e), "-"))
		}
	}
	column("ID", func(e imds.Event) string { return e.ID })
	column("KIND", func(e imds.Event) string { return string(e.Kind) })
	column("WHEN", term.When)
	column("CODE", func(e imds.Event) string { return e.Code })
	column("INITIATOR", func(e imds.Event) string { return string(e.Initiator) })
	column("ISSUED", issuedAgo)
	if withMachines {
		column("FOR", machinesOf)
	}
	a.printTable(rows)
}

func issuedAgo(e imds.Event) string {
	if e.IssuedAt.IsZero() {
		return ""
	}
	return term.Relative(e.IssuedAt.Add(-e.ClockOffset))
}

func machinesOf(e imds.Event) string {
	if e.Foreign {
		return strings.Join(e.Resources, ",")
	}
	return "this machine"
}

func (a *app) approveCommand() *cobra.Command {
	var options imds.ApproveOptions
	approvers := a.clouds.Where(func(p imds.Provider) bool { return p.Approve != nil })
	cmd := &cobra.Command{
		Use:   "approve ID",
		Short: "Let a pending event start now",
		Long: term.Wrap("Tell "+catalog.Or(approvers.Titles())+" that a pending event may start now, ahead of its time. "+
			"This cannot be undone. Another VM's event is refused, and so is one that names several VMs "+
			"unless --shared is given, because approval releases them all.", 0),
		Example: `  cloudmeta approve 5B0E7C1A-92D4-4E0B-8C55-1F2A3B4C5D6E`,
		Args:    wantArgs(1, 1, "an event's ID, as cloudmeta events lists it"),
		RunE: a.runWithClient(commandSpec{}, func(ctx context.Context, c *imds.Client, args []string) error {
			id := strings.TrimSpace(args[0])
			err := c.Approve(ctx, imds.Event{ID: id}, &options)
			switch f := failure.Of(err); {
			case errors.Is(err, imds.ErrInvalid) && f.Hint != "":
				f.Hint += " with --shared"
				return f
			case errors.Is(err, imds.ErrNotFound):
				f.Hint = "cloudmeta events lists the pending ones"
				return f
			case err != nil:
				return err
			case a.wantsJSON():
				a.printJSON(map[string]string{"approved": id})
			default:
				a.stdout.printf("approved %s\n", term.Escape(id))
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&options.Shared, "shared", false, "allow an event that names other VMs too")
	return cmd
}
