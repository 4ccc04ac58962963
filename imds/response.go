package imds

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// A Response is a whole answer to a provider's [Request]. The errors of its methods never
// quote the body. Text, Lines and Bytes can be passed to [Fetch] as they are,
// as in Fetch(ctx, conn, req, (*Response).Text).
type Response struct {
	Status int
	Header http.Header
	Body   []byte
	// Sent is when the request left. A lifetime in the answer counts from then.
	Sent time.Time

	token   Secret   // the session token that was sent, which a proxy might echo
	secrets []Secret // what else was sent that must not be repeated
}

var byteOrderMark = []byte("\uFEFF")

// Bytes returns the body exactly. Its error is always nil.
func (r *Response) Bytes() ([]byte, error) { return r.Body, nil }

// Lines returns the body's lines, trimmed, without the blank ones. It fails for
// what is not plain text, such as markup, or JSON where a value was expected.
func (r *Response) Lines() ([]string, error) {
	text := strings.TrimSpace(string(bytes.TrimPrefix(r.Body, byteOrderMark)))
	binary := func(c rune) bool { return unicode.IsControl(c) && !unicode.IsSpace(c) }
	if strings.HasPrefix(text, "<") || strings.HasPrefix(text, "{") || !utf8.ValidString(text) || strings.ContainsFunc(text, binary) {
		return nil, fmt.Errorf("%w: not the plain text that was expected", ErrMalformed)
	}
	var lines []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return lines, nil
}

// Text returns a body of one line, as Lines reads it. A blank body is "" only
// if it is altogether empty, which [Request.AllowEmpty] must permit.
func (r *Response) Text() (string, error) {
	lines, err := r.Lines()
	switch {
	case err != nil || len(r.Body) == 0:
		return "", err
	case len(lines) != 1:
		return "", fmt.Errorf("%w: %d lines where one was expected", ErrMalformed, len(lines))
	}
	return lines[0], nil
}

// JSON decodes the body into v, after any byte-order mark. An error document
// decodes into almost anything, so the caller must still check for the fields
// that it requires.
func (r *Response) JSON(v any) error {
	err := json.Unmarshal(bytes.TrimPrefix(r.Body, byteOrderMark), v)
	if err == nil {
		return nil
	}
	var syntax *json.SyntaxError
	var mismatch *json.UnmarshalTypeError
	switch {
	case errors.As(err, &syntax):
		return fmt.Errorf("%w: invalid JSON at byte %d", ErrMalformed, syntax.Offset)
	case errors.As(err, &mismatch):
		return fmt.Errorf("%w: JSON of the wrong type in %s", ErrMalformed, cmp.Or(printable(mismatch.Field), "the document"))
	}
	return fmt.Errorf("%w: a JSON value of the wrong form", ErrMalformed)
}

// Fail returns the error for this answer: kind, such as [ErrDenied], with the
// service's own short message and a hint, which may be empty.
func (r *Response) Fail(kind error, hint string) *Error {
	if message := r.message(); message != "" {
		kind = fmt.Errorf("%w: %s", kind, message)
	}
	return &Error{Status: r.Status, RetryAfter: r.retryAfter(), Hint: hint, Err: kind}
}

const (
	maxMessage     = 200
	maxMessageBody = 1024 // longer plain text is not taken for a message
)

// message is what the service says is wrong, from a JSON error document or the
// first line of a short text.
func (r *Response) message() string {
	var doc struct {
		Error       any
		Description string `json:"error_description"`
		Message     string
	}
	var text string
	if r.JSON(&doc) == nil {
		code, _ := doc.Error.(string)
		if nested, ok := doc.Error.(map[string]any); ok {
			code, _ = nested["code"].(string)
			doc.Description, _ = nested["message"].(string)
		}
		text = strings.Trim(code+": "+cmp.Or(doc.Description, doc.Message), ": ")
	} else if lines, _ := r.Lines(); r.Status >= 400 && len(r.Body) <= maxMessageBody && len(lines) > 0 && strings.Contains(lines[0], " ") {
		text = lines[0] // a single word could be a token
	}
	text = redact(text, append([]Secret{r.token}, r.secrets...))
	if len(text) > maxMessage {
		text = strings.ToValidUTF8(text[:maxMessage], "") + "..."
	}
	return printable(text)
}

// printable keeps text from breaking a log line or steering a terminal.
func printable(text string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsPrint(c) {
			return c
		}
		return ' '
	}, text)
}

func (r *Response) retryAfter() time.Duration {
	value := r.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	now, ok := r.date() // The service wrote the time by its own clock.
	if !ok {
		now = time.Now()
	}
	return max(at.Sub(now), 0)
}

// date returns the service's time when it answered.
func (r *Response) date() (time.Time, bool) {
	date, err := http.ParseTime(r.Header.Get("Date"))
	return date, err == nil
}
