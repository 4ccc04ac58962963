// Package term formats text for an 80-column terminal, and escapes untrusted text
// so that it cannot send the terminal commands.
package term

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Width is the longest line that wrapping makes.
const Width = 79

// Escape writes control characters, invisible formatting and invalid UTF-8 as Go
// escapes, so that text stays on one line and hides nothing.
func Escape(text string) string { return escape(text, "") }

// EscapeLines is [Escape] for a document, whose line ends and tabs are kept.
func EscapeLines(text string) string { return escape(strings.ReplaceAll(text, "\r\n", "\n"), "\n\t") }

func escape(text, keep string) string {
	var b strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && size == 1 || !unicode.IsGraphic(r) && !strings.ContainsRune(keep, r) {
			quoted := strconv.QuoteToASCII(text[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(text[:size])
		}
		text = text[size:]
	}
	return b.String()
}

// Truncate cuts text to at most limit bytes, between characters, and marks the cut.
func Truncate(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len("...")], "") + "..."
}

// Wrap fills text into lines, for a cursor that stands at column indent, and
// indents the later lines to match. It keeps the text's own line breaks, and
// leaves a line that starts with a space alone, so that commands can be copied.
func Wrap(text string, indent int) string {
	var lines []string
	for paragraph := range strings.SplitSeq(text, "\n") {
		if strings.HasPrefix(paragraph, " ") {
			lines = append(lines, paragraph)
			continue
		}
		line := ""
		for word := range strings.FieldsSeq(paragraph) {
			switch {
			case line == "":
				line = word
			case indent+utf8.RuneCountInString(line)+1+utf8.RuneCountInString(word) > Width:
				lines, line = append(lines, line), word
			default:
				line += " " + word
			}
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n"+strings.Repeat(" ", indent))
}

// Duration formats d with the precision that suits its size, as in "0.2ms",
// "2.5s" or "1h30m".
func Duration(d time.Duration) string {
	switch {
	case d < 10*time.Millisecond:
		return fmt.Sprintf("%.1fms", Milliseconds(d))
	case d < time.Second:
		return fmt.Sprintf("%dms", d.Milliseconds())
	case d < 10*time.Second:
		return strings.TrimSuffix(fmt.Sprintf("%.1f", d.Seconds()), ".0") + "s"
	case d < 59*time.Minute+30*time.Second:
		return strings.Replace(d.Round(time.Second).String(), "m0s", "m", 1)
	case d < 48*time.Hour:
		return strings.Replace(strings.TrimSuffix(d.Round(time.Minute).String(), "0s"), "h0m", "h", 1)
	}
	return fmt.Sprintf("%dd", d.Round(24*time.Hour)/(24*time.Hour))
}

// Milliseconds is d as JSON output gives it, to the microsecond.
func Milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// Relative says how far t is from now, as in "in 2m" or "30s ago".
func Relative(t time.Time) string {
	switch d := time.Until(t).Round(time.Second); {
	case d > 0:
		return "in " + Duration(d)
	case d < 0:
		return Duration(-d) + " ago"
	}
	return "now"
}

// Count writes a number with its noun, as in "1 request" or "2 addresses".
func Count(n int, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "s"):
		noun += "es"
	default:
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// A Color is the parameter of an ANSI graphics sequence.
type Color string

// The colours in use.
const (
	Bold   Color = "1"
	Dim    Color = "2"
	Red    Color = "31"
	Green  Color = "32"
	Yellow Color = "33"
)

// A Style says whether output is coloured.
type Style bool

// Paint returns text in the colour, if the style has colours.
func (s Style) Paint(c Color, text string) string {
	if !s {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}
