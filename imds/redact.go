package imds

import (
	"cmp"
	"slices"
	"strings"
)

// redact hides each of the secrets in text. An empty secret is ignored.
func redact(text string, secrets []Secret) string {
	// The longest goes first, since it may contain another.
	byLength := func(a, b Secret) int { return cmp.Compare(len(b.Reveal()), len(a.Reveal())) }
	for _, s := range slices.SortedFunc(slices.Values(secrets), byLength) {
		text = strings.ReplaceAll(text, s.Reveal(), s.String())
	}
	return text
}

// redactError hides secrets in an error that a parser or the user's transport wrote.
func redactError(err error, secrets []Secret) error {
	if err == nil || len(secrets) == 0 {
		return err
	}
	e := toError(err)
	text := redact(e.Err.Error(), secrets)
	if text == e.Err.Error() {
		return err
	}
	e.Err = &redactedError{text, e.Err}
	return e
}

type redactedError struct {
	text string
	err  error
}

func (r *redactedError) Error() string { return r.text }
func (r *redactedError) Unwrap() error { return r.err }
