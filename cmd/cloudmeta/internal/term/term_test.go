package term

import (
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestEscape(t *testing.T) {
	for text, want := range map[string]string{
		`plain "é" 日本 \`: `plain "é" 日本 \`, "a\r\n\tb": `a\r\n\tb`, "\x1b[2J\x7f": `\x1b[2J\x7f`, "\x9b\u009b\u202e": `\x9b\u009b\u202e`,
	} {
		if got := Escape(text); got != want {
			t.Errorf("Escape(%q) = %q, want %q", text, got, want)
		}
	}
	if got := EscapeLines("a\r\n\tb\rc"); got != "a\n\tb\\rc" {
		t.Errorf("EscapeLines gave %q", got)
	}
}

func TestAnyBytesBecomeOneShortInertLine(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))
	for seed := range 500 {
		got := Truncate(Escape(text.Example(seed)), 20)
		if len(got) > 20 || !utf8.ValidString(got) || strings.ContainsFunc(got, unicode.IsControl) {
			t.Fatalf("seed %d: got %q", seed, got)
		}
	}
}

func TestWrap(t *testing.T) {
	got := Wrap("one two three four\n  a command stays  whole", Width-9)
	if want := strings.Join([]string{"one two", "three", "four", "  a command stays  whole"}, "\n"+strings.Repeat(" ", Width-9)); got != want {
		t.Errorf("got %q", got)
	}
}

func TestDuration(t *testing.T) {
	for text, want := range map[string]string{
		"240us": "0.2ms", "250ms": "250ms", "1s": "1s", "2.54s": "2.5s", "30s": "30s", "10m": "10m", "119s": "1m59s",
		"59m59s": "1h", "90m": "1h30m", "10h": "10h", "168h": "7d",
	} {
		if d, _ := time.ParseDuration(text); Duration(d) != want {
			t.Errorf("Duration(%s) = %s, want %s", text, Duration(d), want)
		}
	}
}
