package cli

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

var (
	systemdQuoted = regexp.MustCompile(`(?s)^(?:'([^']*)'|"((?:[^"\\]|\\.)*)")$`)
	systemdEscape = regexp.MustCompile("\\\\(?:([\"\\\\`$])|\n)")
)

// systemdValue reads a quoted value by the rules that systemd.exec(5) gives for
// EnvironmentFile. They allow one pair of quotes around the whole value.
func systemdValue(t *testing.T, quoted string) string {
	parts := systemdQuoted.FindStringSubmatch(quoted)
	require.NotNil(t, parts, "%s is not one quoted string", quoted)
	return parts[1] + systemdEscape.ReplaceAllString(parts[2], "$1")
}

func TestEnvValuesAreTheSameInShAndSystemd(t *testing.T) {
	sh, err := exec.LookPath("sh")
	if err != nil {
		t.Skip("there is no sh")
	}
	values := map[string]string{"a\x00b": "a\uFFFDb", "\xff": "\uFFFD", "\uFEFF\uFDD0\uFFFF\U0001FFFE": "\uFFFD\uFFFD\uFFFD\uFFFD"}
	for _, unchanged := range []string{
		"", "web-1", "Bob's vm", "'", "''", `\`, " padded ", "a\\\nb", "it's\\\n$HOME\\", "#;'!\r\n\t", "日本's", hostile,
	} {
		values[unchanged] = unchanged
	}
	for value, want := range values {
		quoted := quoteForEnv(value)
		assert.Equal(t, want, systemdValue(t, quoted), "systemd reads %s", quoted)
		shell := exec.Command(sh, "-c", `eval "V=$1" && printf %s "$V"`, "sh", quoted)
		shell.Dir = t.TempDir()
		got, err := shell.Output()
		require.NoError(t, err)
		assert.Equal(t, want, string(got), "sh reads %s", quoted)
	}
}

func TestEnvOutput(t *testing.T) {
	on(t, "azure", "azure", func(_ *testing.T, n *node) {
		n.Update(func(m *imdstest.Machine) { m.Name, m.Type = "Bob's vm", `a "b" $c` })
		n.run("instance name -o env").prints(`CLOUDMETA_NAME="Bob's vm"` + "\n")
		n.run("instance type -o env").prints(`CLOUDMETA_TYPE='a "b" $c'` + "\n")
	})
}
