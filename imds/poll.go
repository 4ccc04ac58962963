package imds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/feeds"
)

const defaultPollInterval = 5 * time.Second

// This file connects the provider's feeds to package feeds, and polls one of them.

// A feed connects one of the provider's feeds to its state in package feeds, which
// does the polling.
type feed struct {
	Feed
	class *requestClass
	state *feeds.Feed[Event]
}

func (c *Client) addFeeds() {
	c.feedSet = feeds.NewSet(feeds.Config[Event]{
		ID:         func(e Event) string { return e.ID },
		Equal:      Event.equal,
		Complete:   c.completeEvents,
		MaxEvents:  MaxEvents,
		BlindAfter: c.options.BlindAfter,
		ErrOverdue: c.wrapError(opWatch, ErrTimeout),
		Go:         c.flights.Go,
		OnChange: func(ctx context.Context, name string, err error) {
			level, message := slog.LevelInfo, "event feed recovered"
			if err != nil {
				level, message = slog.LevelWarn, "event feed blind"
			}
			c.log(ctx, level, message, err, slog.String("feed", name))
		},
	})
	for _, spec := range c.provider.Feeds {
		spec.Interval = cmp.Or(max(spec.Interval, 0), defaultPollInterval)
		f := &feed{Feed: spec, class: c.newPollClass(spec.Interval)}
		source := feeds.Spec[Event]{
			Name: f.Name, Interval: f.Interval,
			SpendBudget: func() bool { return c.budget.Spend(f.class.isUrgentPoll()) },
			Latency:     func() time.Duration { return c.usualLatency(f.class) },
			Poll: func(ctx context.Context, onTrouble func(error)) error {
				w := waiter{}.reporting(func(err error) { onTrouble(c.wrapError(opWatch, err)) })
				_, err := c.poll(ctx, w, opWatch, f)
				return err
			},
		}
		if f.Wait != nil {
			source.LongPoll = func(ctx context.Context, version string) ([]Event, string, error) { return c.longPoll(ctx, f, version) }
		}
		f.state = c.feedSet.Add(source)
		c.feeds = append(c.feeds, f)
	}
}

// poll reads a feed once, updates its state, and returns the events that it read.
// There may be some beside an error.
func (c *Client) poll(ctx context.Context, w waiter, op string, f *feed) ([]Event, error) {
	return typed[[]Event](c.do(ctx, w, call{op: op, arg: f.Name, class: f.class, work: func(ctx context.Context, conn *Conn) (any, error) {
		return f.state.Read(func(hasEvents bool) feeds.Reading[Event] {
			r := c.readConfirmingIdle(ctx, conn, f, hasEvents)
			r.Events, r.Err = limitEvents(r.Events, r.Err)
			p, _ := conn.flight.Progress()
			r.LastRequest = p.LastSent
			return r
		})
	}}))
}

func (c *Client) longPoll(ctx context.Context, f *feed, version string) ([]Event, string, error) {
	type answer struct {
		events  []Event
		version string
	}
	a, err := typed[answer](c.do(ctx, waiter{}, call{op: opWatch, arg: f.Name, class: c.classes.longPoll, work: func(ctx context.Context, conn *Conn) (any, error) {
		events, next, err := f.Wait(ctx, conn, version)
		events, err = limitEvents(events, err)
		return answer{events, next}, err
	}}))
	return a.events, a.version, err
}

func limitEvents(events []Event, err error) ([]Event, error) {
	if len(events) > MaxEvents {
		return nil, overLimit(MaxEvents, "events")
	}
	return events, err
}

// chooseFeeds returns the named feeds, or all if none is named.
func (c *Client) chooseFeeds(op string, names []string) ([]*feed, error) {
	if len(c.feeds) == 0 {
		return nil, c.unsupported(op)
	}
	var known []string
	var chosen []*feed
	for _, f := range c.feeds {
		known = append(known, f.Name)
		if len(names) == 0 || slices.Contains(names, f.Name) {
			chosen = append(chosen, f)
		}
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, c.wrapError(op, fmt.Errorf("%w: no feed %q; this cloud has %q", ErrInvalid, name, known))
		}
	}
	return chosen, nil
}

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
