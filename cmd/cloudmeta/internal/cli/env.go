package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
)

// maxEnvEntry is Linux's limit on one NAME=VALUE entry with its final NUL. With a
// longer one in its environment, no program can be started.
const maxEnvEntry = 128 << 10

// printEnv prints assignments for sh and for systemd. It assigns empty fields too,
// so that no variable keeps an old value.
func (a *app) printEnv(fields []field) {
	for _, f := range fields {
		value := fmt.Sprint(f.value)
		if a.stdout.terminal {
			value = term.Escape(value)
		}
		a.stdout.printf("%s=%s\n", envName(f.name), quoteForEnv(value))
	}
}

// envName returns the variable for a field. The prefix keeps a name that the
// service chose from being one that programs obey, such as PATH or LD_PRELOAD.
func envName(field string) string {
	return "CLOUDMETA_" + strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) {
			return '_'
		}
		return unicode.ToUpper(r)
	}, field)
}

// envValue replaces the characters for which systemd would reject a whole file,
// and the bytes that are not UTF-8.
func envValue(value string) string {
	return strings.Map(func(r rune) rune {
		if r == 0 || r == '\uFEFF' || unicode.Is(unicode.Noncharacter_Code_Point, r) {
			return unicode.ReplacementChar
		}
		return r
	}, value)
}

// quoteForEnv quotes a value so that sh and systemd read it alike. Systemd does not
// know the shell's way to put a single quote inside single quotes, but the two agree
// on double quotes.
func quoteForEnv(value string) string {
	value = envValue(value)
	if !strings.Contains(value, "'") {
		return "'" + value + "'"
	}
	return `"` + strings.NewReplacer(`"`, `\"`, `\`, `\\`, `$`, `\$`, "`", "\\`").Replace(value) + `"`
}

// tagsAsEnv returns a field for each tag that can be a variable, and an error that
// names the others. If two keys with different values give one name, it leaves both
// out, since either could be the one that a script means.
func tagsAsEnv(tags map[string]string) ([]field, error) {
	const prefix = "tag_" // so that no tag can set one of our own, such as CLOUDMETA_ENDPOINT
	keysByName := make(map[string][]string)
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		name := envName(prefix + key)
		keysByName[name] = append(keysByName[name], key)
	}
	var fields []field
	var problems []string
	for _, name := range slices.Sorted(maps.Keys(keysByName)) {
		keys := keysByName[name]
		value := tags[keys[0]]
		switch {
		case slices.ContainsFunc(keys, func(key string) bool { return tags[key] != value }):
			problems = append(problems, fmt.Sprintf("%q would share the name %s", keys, name))
		case len(name)+len("=")+len(envValue(value)) >= maxEnvEntry:
			problems = append(problems, fmt.Sprintf("%q is over the %d KiB that a variable can hold", keys[0], maxEnvEntry>>10))
		default:
			fields = append(fields, field{prefix + keys[0], value})
		}
	}
	if problems == nil {
		return fields, nil
	}
	return fields, &failure.Failure{
		Kind: failure.KindOther, Message: "some tags were left out: " + strings.Join(problems, "; "),
		Hint: "cloudmeta tags KEY reads one tag by its exact key",
	}
}
