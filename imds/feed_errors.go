package imds

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cloudmeta/cloudmeta/imds/internal/feeds"
)

var errUnheard = fmt.Errorf("%w: no answer yet", ErrUnavailable)

// joinFeedErrors makes one error of the feeds' own, or returns nil if they have
// none. The error matches errors.ErrUnsupported only if absent is set, because
// that tells a program to stop looking for events.
func (c *Client) joinFeedErrors(op string, states []feeds.State[Event], absent bool) error {
	var joined *Error
	var names, texts []string
	var causes []error
	for _, s := range states {
		if s.Unheard {
			s.Err = errUnheard
		}
		if s.Err == nil {
			continue
		}
		e := c.wrapError(op, s.Err)
		if !absent && errors.Is(e, errors.ErrUnsupported) {
			e.Err = fmt.Errorf("%w: %s", ErrUnavailable, e.Err.Error())
		}
		joined = cmp.Or(joined, e)
		joined.Hint = cmp.Or(joined.Hint, e.Hint)
		names, causes = append(names, s.Name), append(causes, e.Err)
		// Feeds mostly fail together, so the message gives each cause once.
		if text := e.Err.Error(); !slices.Contains(texts, text) {
			texts = append(texts, text)
		}
	}
	if joined == nil {
		return nil
	}
	joined.Err = &feedErrors{strings.Join(names, ", ") + " unknown: " + strings.Join(texts, "; "), causes}
	return joined
}

// feedErrors is errors.Join with a message that fits on one line.
type feedErrors struct {
	message string
	causes  []error
}

func (e *feedErrors) Error() string   { return e.message }
func (e *feedErrors) Unwrap() []error { return e.causes }
