package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
)

// A stream is standard output or error, made safe for concurrent use. It keeps its
// first write error for the end of the command, so callers need not check for one.
type stream struct {
	terminal bool
	ansi     bool // it understands escape sequences
	style    term.Style
	broken   chan struct{} // closed by the first error

	mu     sync.Mutex
	w      io.Writer
	err    error
	status bool // a status line is showing, which the next write erases
}

func newStream(w io.Writer, terminal bool) *stream {
	// The old Windows console shows escape sequences as they are.
	oldConsole := runtime.GOOS == "windows" && os.Getenv("WT_SESSION") == "" && os.Getenv("TERM") == ""
	ansi := terminal && os.Getenv("TERM") != "dumb" && !oldConsole
	return &stream{w: w, terminal: terminal, ansi: ansi, style: term.Style(ansi && os.Getenv("NO_COLOR") == ""), broken: make(chan struct{})}
}

func (s *stream) Write(p []byte) (int, error) {
	s.write(string(p), false)
	return len(p), nil
}

func (s *stream) printf(format string, args ...any) { s.write(fmt.Sprintf(format, args...), false) }

// setStatus shows a line until the next write. It needs an ANSI terminal.
func (s *stream) setStatus(line string) { s.write(term.Truncate(line, term.Width), line != "") }

func (s *stream) write(text string, status bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.status {
		text = "\r\x1b[K" + text
	}
	s.status = status
	if s.err != nil || text == "" {
		return
	}
	if _, s.err = io.WriteString(s.w, text); s.err != nil {
		close(s.broken)
	}
}

func (s *stream) writeError() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func isClosedPipe(err error) bool {
	const brokenPipe, noData = syscall.Errno(109), syscall.Errno(232) // Windows error codes
	return errors.Is(err, syscall.EPIPE) || runtime.GOOS == "windows" && (errors.Is(err, brokenPipe) || errors.Is(err, noData))
}

// encodeJSON returns one document and a newline. Unlike encoding/json it escapes
// every character that a terminal could take for a command.
func encodeJSON(v any, indent string) []byte {
	var raw, out bytes.Buffer
	enc := json.NewEncoder(&raw)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", indent)
	if err := enc.Encode(v); err != nil {
		return encodeJSON(errorJSON{failure.Of(err)}, indent)
	}
	for _, r := range raw.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.Bytes()
}

// A timestamp is a time as the command writes it: RFC 3339 in UTC, or empty if
// it is unknown.
type timestamp string

func formatTime(t time.Time) timestamp {
	if t.IsZero() {
		return ""
	}
	return timestamp(t.UTC().Format(time.RFC3339))
}

// errorJSON is embedded in a result to add its "error" key.
type errorJSON struct {
	Error *failure.Failure `json:"error,omitempty"`
}

func (a *app) wantsJSON() bool { return a.output == formatJSON }

func (a *app) printJSON(v any) { a.stdout.printf("%s", encodeJSON(v, "  ")) }

// printJSONLine is for output that is read line by line.
func (a *app) printJSONLine(v any) { a.stdout.printf("%s", encodeJSON(v, "")) }

// printTable aligns and escapes its cells.
func (a *app) printTable(rows [][]string) {
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			if i > 0 {
				fmt.Fprint(w, "\t")
			}
			fmt.Fprint(w, term.Escape(cell))
		}
		fmt.Fprintln(w)
	}
	_ = w.Flush() // a Builder cannot fail
	for line := range strings.Lines(table.String()) {
		a.stdout.printf("%s\n", strings.TrimRight(line, " \n"))
	}
}

// printBytes writes data unchanged, unless standard output is a terminal. There it
// escapes control characters.
func (a *app) printBytes(data []byte) {
	text := string(data)
	if a.stdout.terminal {
		escaped := term.EscapeLines(text)
		if len(escaped) > len(text) {
			defer a.notef("control characters are shown escaped; redirect the output for the exact bytes")
		}
		text = strings.TrimSuffix(escaped, "\n") + "\n"
	}
	a.stdout.write(text, false)
}

// notef writes a line for the user to standard error.
func (a *app) notef(format string, args ...any) {
	a.printLabelled("", "", fmt.Sprintf(format, args...))
}

// printLabelled writes a coloured label and a text to standard error. It wraps the
// line only for a terminal, so that logs can be searched.
func (a *app) printLabelled(color term.Color, label, text string) {
	text = term.Escape(label + text)
	if a.stderr.terminal {
		text = term.Wrap(text, 0)
	}
	if name := strings.TrimSpace(label); name != "" {
		text = a.stderr.style.Paint(color, name) + text[len(name):]
	}
	a.stderr.printf("%s\n", text)
}

func (a *app) noteStale(f imds.Freshness) {
	if !f.Stale {
		return
	}
	text := "this is the best value known, and may be out of date"
	if f.RefreshErr != nil {
		text += ": " + failure.Cause(f.RefreshErr)
	}
	a.printLabelled(term.Yellow, "stale: ", text)
}

// printError writes a failure and its hint to standard error.
func (a *app) printError(f *failure.Failure) {
	message, hint := f.Message, f.Hint
	switch {
	case f.Kind == "not_detected" && hint != "":
		if strings.Contains(hint, "CLOUDMETA_PROVIDER") { // the library's advice, for which there is a flag
			hint = "cloudmeta doctor says why; if this is a cloud machine, name the cloud with --provider"
		}
		if a.stderr.terminal && !a.verbose {
			message, _, _ = strings.Cut(message, " [") // the rest lists every probe, and would fill the screen
		}
	case hint == "" && (f.Kind == "unavailable" || f.Kind == "timeout"):
		hint = "cloudmeta doctor looks for the cause"
		if a.command == "get" {
			hint = "cloudmeta doctor looks for a fault in the service, and cloudmeta probe --path tests one path"
		}
	}
	a.printLabelled(term.Red, "cloudmeta: ", message)
	if hint != "" {
		a.printLabelled(term.Bold, "hint: ", hint)
	}
}

// fail reports a failure that comes with no result.
func (a *app) fail(err error) exitCode {
	f := failure.Of(err)
	if a.wantsJSON() {
		a.printJSONLine(errorJSON{f})
	}
	return a.failAfterResult(f)
}

// failAfterResult reports a failure that is already part of any JSON output.
func (a *app) failAfterResult(f *failure.Failure) exitCode {
	// A person may never see JSON that is piped, so standard error gets the failure too.
	if f.Kind != failure.KindCanceled && (!a.wantsJSON() || !a.stdout.terminal) {
		a.printError(f)
	}
	return exitFor(f.Kind)
}

// failIfPartial ends a command that has printed its result. If err is not nil, the
// result was partial and the command fails.
func (a *app) failIfPartial(err error) error {
	if err == nil {
		return nil
	}
	return a.failAfterResult(failure.Of(err))
}
