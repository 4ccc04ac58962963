package imds

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/internal/feeds"
)

const defaultPollInterval = 5 * time.Second

// A feed connects one of the provider's feeds (see provider.go) to its store in
// package feeds, which does the polling.
type feed struct {
	Feed
	class *requestClass
	store *feeds.Store[Event]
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
			SpendBudget: func() bool { return c.budget.Spend(f.class.isFrequentPoll()) },
			Latency:     func() time.Duration { return c.usualLatency(f.class) },
			Poll:        func(ctx context.Context, onTrouble func(error)) error { return c.pollForWatch(ctx, f, onTrouble) },
		}
		if f.Wait != nil {
			source.LongPoll = func(ctx context.Context, version string) ([]Event, string, error) { return c.longPoll(ctx, f, version) }
		}
		f.store = c.feedSet.Add(source)
		c.feeds = append(c.feeds, f)
	}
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
