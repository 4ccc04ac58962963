package term

import (
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"
)

func TestEscape(t *testing.T) {
	for _, tt := range []struct{ name, text, want string }{
		{name: "printable text", text: `plain "é" 日本 \`, want: `plain "é" 日本 \`},
		{name: "line ends and tabs", text: "a\r\n\tb", want: `a\r\n\tb`},
		{name: "terminal commands", text: "\x1b[2J\x7f", want: `\x1b[2J\x7f`},
		{name: "invalid and invisible", text: "\x9b\u009b\u202e", want: `\x9b\u009b\u202e`},
	} {
		assert.Equal(t, tt.want, Escape(tt.text), tt.name)
	}
	assert.Equal(t, "a\n\tb\\rc", EscapeLines("a\r\n\tb\rc"))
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
	for d, want := range map[time.Duration]string{
		240 * time.Microsecond:  "0.2ms",
		250 * time.Millisecond:  "250ms",
		time.Second:             "1s",
		2540 * time.Millisecond: "2.5s",
		30 * time.Second:        "30s",
		119 * time.Second:       "1m59s",
		10 * time.Minute:        "10m",
		time.Hour - time.Second: "1h",
		90 * time.Minute:        "1h30m",
		10 * time.Hour:          "10h",
		168 * time.Hour:         "7d",
	} {
		assert.Equal(t, want, Duration(d))
	}
}
