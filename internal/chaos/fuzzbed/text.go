package fuzzbed

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/cloudmeta/cloudmeta/imds"
)

// A Use passes a caller's text to the client.
type Use struct {
	Call func(b *Bed, text string) error
	// Carried reports whether a request holds the text, unchanged and in its place.
	Carried func(r *http.Request, text string) bool
}

// InQuery is a [Use.Carried] for a query parameter.
func InQuery(name string) func(*http.Request, string) bool {
	return func(r *http.Request, text string) bool { return r.URL.Query().Get(name) == text }
}

var get = Use{
	Call: func(b *Bed, text string) error {
		_, err := b.Get(b.Context, text)
		return err
	},
	Carried: func(r *http.Request, text string) bool { return r.URL.Path == "/"+strings.TrimPrefix(text, "/") },
}

// CallerText fuzzes the path of Get, and the other uses. Each text must be
// refused before anything is sent, or arrive as it was given.
func (c Cloud) CallerText(f *testing.F, uses ...Use) {
	uses = append(uses, get)
	for i := range uses {
		for _, seed := range []string{
			"plain", "1234567890", "a?b=c&d#e", "a&format=text", "//other.invalid/a", "@other.invalid", "http://other.invalid/", "../../a", "%2e%2e/%3F%",
			"a b\r\nX-Added: 1\r\n\r\nGET /", "a;b,c+d", "\x00\xff\u2028", "/metadata/instance/compute/name", "https://vault.invalid/.default",
		} {
			f.Add(uint8(i), seed)
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, text string) {
		synctest.Test(t, func(t *testing.T) {
			use, b := uses[int(which)%len(uses)], c.New(t)
			err := use.Call(b, text)
			if err != nil {
				CheckError(t, err)
			}
			sent, carried := b.Sent(), false
			for _, r := range sent {
				carried = carried || use.Carried(r, text)
			}
			if invalid := errors.Is(err, imds.ErrInvalid); invalid && len(sent) > 0 || !invalid && !carried {
				t.Errorf("%q: error %v after %d requests, and carried as given: %t", text, err, len(sent), carried)
			}
		})
	})
}
