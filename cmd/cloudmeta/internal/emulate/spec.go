// Package emulate sets up an emulated cloud from text: events, faults and named
// scenarios.
package emulate

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

// An event is a notice with its schedule.
type event struct {
	text                 string
	code                 string
	resources            []string
	after, notice, lasts time.Duration
}

// parseEvent reads "CODE[,KEY=VALUE]...".
func parseEvent(text string) (event, error) {
	e := event{text: text}
	code, err := parseSpec(text, map[string]func(string) error{
		"after": durationInto(&e.after), "notice": durationInto(&e.notice), "for": durationInto(&e.lasts),
		"vm": func(name string) error {
			e.resources = append(e.resources, name)
			return nil
		},
	})
	e.code = code
	if err == nil && (code == "" || strings.Contains(code, "=")) {
		err = failure.Usage("as in preempt,after=10s", "it must start with the event's code")
	}
	return e, inFlag("--event", text, err)
}

// A fault is an [imdstest.Fault] with the text that it came from.
type fault struct {
	text   string
	effect string
	imdstest.Fault
}

var plainEffects = map[string]func() imdstest.Effect{
	"hang": imdstest.Hang, "refuse": imdstest.Refuse, "reset": imdstest.Reset, "cut-off": imdstest.CutOff,
	"empty": imdstest.Empty, "html": imdstest.HTML, "endless": imdstest.Endless,
	"hop-limit": imdstest.HopLimit, "revoke-token": imdstest.RevokeToken,
}

// Effects lists the forms that a fault can start with.
func Effects() []string {
	return append(slices.Sorted(maps.Keys(plainEffects)), "delay=DURATION", "status=CODE", "throttle[=RETRY-AFTER]")
}

// parseFault reads "EFFECT[=VALUE][,KEY=VALUE]...".
func parseFault(text string) (fault, error) {
	f := fault{text: text}
	head, err := parseSpec(text, map[string]func(string) error{
		"after": durationInto(&f.After), "for": durationInto(&f.For),
		"count": numberInto(&f.Count, 1, 1<<30), "every": numberInto(&f.Every, 1, 1<<30),
		"path": func(path string) error {
			f.Path = path
			return nil
		},
		"method": func(method string) error {
			f.Method = strings.ToUpper(method)
			return nil
		},
	})
	if err == nil {
		err = f.parseEffect(strings.ToLower(head))
	}
	return f, inFlag("--fault", text, err)
}

func (f *fault) parseEffect(text string) (err error) {
	var d time.Duration
	var code int
	name, value, hasValue := strings.Cut(text, "=")
	f.effect = name
	switch {
	case plainEffects[text] != nil:
		f.Effect = plainEffects[text]()
	case name == "delay":
		err = durationInto(&d)(value)
		f.Effect = imdstest.Delay(d)
	case name == "throttle":
		if hasValue {
			err = durationInto(&d)(value)
		}
		f.Effect = imdstest.Throttle(d)
	case name == "status":
		err = numberInto(&code, 200, 599)(value)
		f.Effect = imdstest.Status(code)
	default:
		err = failure.Usage(failure.Choose(Effects()...), "unknown effect %q", text)
	}
	return err
}

// parseSpec returns the part before the first comma, and hands each later
// KEY=VALUE to its setter.
func parseSpec(text string, setters map[string]func(string) error) (head string, _ error) {
	parts := strings.Split(text, ",")
	for _, part := range parts[1:] {
		key, value, _ := strings.Cut(part, "=")
		set := setters[strings.ToLower(strings.TrimSpace(key))]
		value = strings.TrimSpace(value)
		if set == nil {
			return "", failure.Usage(failure.Choose(slices.Sorted(maps.Keys(setters))...), "unknown key %q", key)
		}
		if value == "" {
			return "", failure.Usage("", "%s needs a value", key)
		}
		if err := set(value); err != nil {
			return "", err
		}
	}
	return strings.TrimSpace(parts[0]), nil
}

func durationInto(d *time.Duration) func(string) error {
	return func(text string) (err error) {
		if *d, err = term.ParseDuration(text); err != nil {
			return failure.Usage("write one as 500ms, 30s, 2m or 1d", "%q is not a duration", text)
		}
		return nil
	}
}

func numberInto(n *int, least, most int) func(string) error {
	return func(text string) (err error) {
		if *n, err = strconv.Atoi(text); err != nil || *n < least || *n > most {
			return failure.Usage("", "%q is not a number from %d to %d", text, least, most)
		}
		return nil
	}
}

// inFlag returns a usage error that names the flag and the value that err is about.
func inFlag(flag, text string, err error) error {
	if err == nil {
		return nil
	}
	f := failure.Of(err)
	return failure.Usage(f.Hint, "%s %q: %s", flag, text, f.Message)
}
