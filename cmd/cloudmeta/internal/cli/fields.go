package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
)

// A field is one fact in a result. Its name is its path in the JSON.
type field struct {
	name  string
	value any // a string, which is empty if unknown, or a bool
}

func fieldNames(fields []field) []string {
	var names []string
	for _, f := range fields {
		names = append(names, f.name)
	}
	return names
}

// takeField lets cmd have one of names as its argument, and stores that in chosen.
func takeField(cmd *cobra.Command, names []string, chosen *string) {
	cmd.ValidArgsFunction = cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp)
	cmd.Args = cobra.MatchAll(wantArgs(0, 1, ""), func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		found, err := chooseEach("field", []string{strings.ReplaceAll(args[0], "-", "_")}, names)
		if err == nil {
			*chosen = found[0]
		}
		return err
	})
}

func fieldNamed(fields []field, name string) field {
	return fields[slices.IndexFunc(fields, func(f field) bool { return f.name == name })]
}

// readForField reads a value. If only one of its fields is wanted, that is enough, even
// while another part of the value is failing.
func readForField[T any](ctx context.Context, read func(context.Context) (T, error), fields func(T) []field, only string) (T, error) {
	if only == "" || only == "stale" {
		return read(ctx)
	}
	hasField := func(value T) bool { return fieldNamed(fields(value), only).value != "" }
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var whole T
	done := make(chan error, 1)
	go func() {
		var err error
		whole, err = read(ctx)
		done <- err
	}()
	for tick := time.Tick(250 * time.Millisecond); ; {
		select {
		case err := <-done:
			if hasField(whole) {
				err = nil
			}
			return whole, err
		case <-tick:
		}
		// A second call joins the first, and leaves with what that has learned so far.
		brief, stop := context.WithTimeout(ctx, 10*time.Millisecond)
		soFar, _ := read(brief)
		if stop(); hasField(soFar) {
			return soFar, nil
		}
	}
}

// printField prints one field by itself, followed in JSON by any others.
func (a *app) printField(f field, inJSON ...field) {
	switch {
	case a.wantsJSON():
		a.printJSON(fieldsToJSON(append(inJSON, f)))
	case a.output == formatEnv:
		a.printEnv([]field{f})
	default:
		a.stdout.printf("%s\n", term.Escape(fmt.Sprint(f.value)))
	}
}

// absent is the failure for a value that the machine does not have.
func absent(cloud imds.Cloud, what string) error {
	return &failure.Failure{Kind: "not_found", Message: fmt.Sprintf("%s gives no %s for this machine", cloud, what)}
}

// absentUnlessStale is absent for a value that can appear after launch. A stale
// answer does not show that there is none, so then the failure is that of an outage.
func absentUnlessStale(cloud imds.Cloud, what string, f imds.Freshness) error {
	if !f.Stale {
		return absent(cloud, what)
	}
	message := fmt.Sprintf("an answer that may be out of date has no %s, and the service cannot confirm that", what)
	if f.RefreshErr != nil {
		message += ": " + failure.Cause(f.RefreshErr)
	}
	return &failure.Failure{Kind: "unavailable", Message: message}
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
