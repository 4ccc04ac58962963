package imds

import (
	"fmt"
	"io"
	"log/slog"
)

// A Secret is text that stays out of logs. It shows as "[redacted]" under
// every fmt verb, in slog and in JSON, and as an address where fmt reaches it
// by reflection. The zero value is the empty secret, and shows as nothing. To
// compare secrets, compare what they reveal.
type Secret struct {
	text *string
}

// NewSecret hides text.
func NewSecret(text string) Secret {
	if text == "" {
		return Secret{}
	}
	return Secret{text: &text}
}

// Reveal returns the text.
func (s Secret) Reveal() string {
	if s.text == nil {
		return ""
	}
	return *s.text
}

// String does not reveal the text.
func (s Secret) String() string {
	if s.text == nil {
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
