package cli

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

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

func TestTagsAsEnv(t *testing.T) {
	for _, tt := range []struct {
		name                string
		tags                map[string]string
		want, wantComplaint string
	}{
		{name: "none"},
		{
			name: "keys that programs obey",
			tags: map[string]string{"PATH": "/x", "LD_PRELOAD": "x.so", "endpoint": "x"},
			want: "CLOUDMETA_TAG_ENDPOINT='x'\nCLOUDMETA_TAG_LD_PRELOAD='x.so'\nCLOUDMETA_TAG_PATH='/x'\n",
		},
		{
			name: "keys that are not names",
			tags: map[string]string{"a=1\nPATH": "x", "k8s.io/rôle": "y", "9": "z"},
			want: "CLOUDMETA_TAG_9='z'\nCLOUDMETA_TAG_A_1_PATH='x'\nCLOUDMETA_TAG_K8S_IO_R_LE='y'\n",
		},
		{name: "two keys that agree", tags: map[string]string{"Env": "prod", "env": "prod"}, want: "CLOUDMETA_TAG_ENV='prod'\n"},
		{
			name: "a clash", tags: map[string]string{"a-b": "1", "a.b": "2", "c": "3"},
			want: "CLOUDMETA_TAG_C='3'\n", wantComplaint: `["a-b" "a.b"] would share the name CLOUDMETA_TAG_A_B`,
		},
		{name: "too long", tags: map[string]string{"big": strings.Repeat("x", maxEnvEntry)}, wantComplaint: `"big" is over the 128 KiB`},
	} {
		on(t, tt.name, "azure", func(_ *testing.T, n *node) {
			n.Update(func(m *imdstest.Machine) { m.Tags = tt.tags })
			r := n.run("tags -o env").prints(tt.want + "CLOUDMETA_TAGS_STALE='false'\n").complains(tt.wantComplaint)
			if tt.wantComplaint == "" {
				r.exits(0)
			} else {
				r.exits(1)
			}
		})
	}
}

func FuzzEnvAssignment(f *testing.F) {
	f.Add("PATH", hostile)
	f.Add(hostile, "a\x00\xff\\\n")
	f.Fuzz(func(t *testing.T, key, value string) {
		assert.Regexp(t, `^CLOUDMETA_TAG_[A-Z0-9_]*$`, envName("tag_"+key))
		got := systemdValue(t, quoteForEnv(value))
		assert.Equal(t, envValue(value), got)
		assert.True(t, utf8.ValidString(got) && !strings.Contains(got, "\x00"))
	})
}
