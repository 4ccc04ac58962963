package imds

import (
	"fmt"
	"io"
	"log/slog"
	"unique"
)

// A Secret is text that stays out of logs. It shows as "[redacted]" under
// every fmt verb, in slog and in JSON, and as an address where fmt reaches it
// by reflection. Secrets with the same text are equal. The zero value is the empty
// secret, and shows as nothing.
type Secret struct {
	text unique.Handle[string] // a pointer, so that reflection stops short of the text
}

// NewSecret hides text.
func NewSecret(text string) Secret {
	if text == "" {
		return Secret{}
	}
	return Secret{unique.Make(text)}
}

// Reveal returns the text.
func (s Secret) Reveal() string {
	if s == (Secret{}) {
		return ""
	}
	return s.text.Value()
}

// String does not reveal the text.
func (s Secret) String() string {
	if s == (Secret{}) {
		return ""
	}
	return "[redacted]"
}

// Format implements [fmt.Formatter].
func (s Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, s.String()) }

// LogValue implements [slog.LogValuer].
func (s Secret) LogValue() slog.Value { return slog.StringValue(s.String()) }

// MarshalText implements [encoding.TextMarshaler], and so covers JSON.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }
