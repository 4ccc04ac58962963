package aws

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/kit"
)

// The names of the event feeds.
const (
	FeedSpot        = "spot"        // Spot interruption notices
	FeedRebalance   = "rebalance"   // rebalance recommendations
	FeedMaintenance = "maintenance" // scheduled maintenance
	FeedAutoScaling = "autoscaling" // the Auto Scaling target lifecycle state
)

func feeds() []imds.Feed {
	poll := func(path string, parse func(*imds.Response) ([]imds.Event, error)) func(context.Context, *imds.Conn) ([]imds.Event, error) {
		return func(ctx context.Context, conn *imds.Conn) ([]imds.Event, error) {
			return imds.Fetch(ctx, conn, imds.Request{Path: metaData + path}, parse)
		}
	}
	return []imds.Feed{
		{Name: FeedSpot, Interval: time.Second, Poll: poll("spot/instance-action", parseSpot)},
		{Name: FeedRebalance, Poll: poll("events/recommendations/rebalance", parseRebalance)},
		{Name: FeedMaintenance, Poll: pollMaintenance},
		{Name: FeedAutoScaling, Poll: poll("autoscaling/target-lifecycle-state", parseLifecycle)},
	}
}

// parseTime takes a JSON value of any type, so that an event with an odd time is
// still delivered.
func parseTime(value any) time.Time {
	text, _ := value.(string)
	return kit.ParseTime(text, "2 Jan 2006 15:04:05 GMT")
}

func parseSpot(r *imds.Response) ([]imds.Event, error) {
	var doc struct {
		Action string
		Time   any
	}
	if err := r.JSON(&doc); err != nil {
		return nil, err
	}
	if doc.Action == "" {
		return nil, errors.New("a Spot notice with no action")
	}
	return []imds.Event{{ID: "spot-" + doc.Action, Kind: imds.KindPreempt, Code: doc.Action, NotBefore: parseTime(doc.Time), Raw: r.Body}}, nil
}

func parseRebalance(r *imds.Response) ([]imds.Event, error) {
	var doc struct{ NoticeTime any }
	if err := r.JSON(&doc); err != nil {
		return nil, err
	}
	if doc.NoticeTime == nil {
		return nil, errors.New("a rebalance recommendation with no notice time")
	}
	return []imds.Event{{ID: "rebalance", Kind: imds.KindAdvisory, Code: "rebalance", IssuedAt: parseTime(doc.NoticeTime), Raw: r.Body}}, nil
}

func parseLifecycle(r *imds.Response) ([]imds.Event, error) {
	state, err := r.Text()
	if err != nil {
		return nil, err
	}
	kind := imds.KindOther
	switch state {
	case "InService":
		return nil, nil
	case "Terminated", "Warmed:Terminated":
		kind = imds.KindTerminate
	case "Warmed:Stopped", "Warmed:Hibernated":
		kind = imds.KindStop
	case "Standby", "Detached", "Warmed:Running":
		kind = imds.KindAdvisory
	case "Error", "Forbidden", "Unauthorized", "Unavailable", "Timeout":
		return nil, errors.New("an error in place of a lifecycle state")
	default:
		// An unknown state is disruptive, so stray text must not pass for one.
		if !looksLikeState(state) {
			return nil, errors.New("not a lifecycle state")
		}
	}
	id := "autoscaling-" + strings.ToLower(strings.ReplaceAll(state, ":", "-"))
	return []imds.Event{{ID: id, Kind: kind, Code: state, Raw: r.Body}}, nil
}

// looksLikeState reports whether text has the form of "Warmed:Stopped".
func looksLikeState(text string) bool {
	for word := range strings.SplitSeq(text, ":") {
		notLetter := func(c rune) bool { return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') }
		if len(word) < 3 || word[0] > 'Z' || word[1] < 'a' || strings.ContainsFunc(word, notLetter) {
			return false
		}
	}
	return len(text) <= 64
}

func pollMaintenance(ctx context.Context, conn *imds.Conn) ([]imds.Event, error) {
	const path = metaData + "events/maintenance/scheduled"
	entries, err := imds.Fetch(ctx, conn, imds.Request{Path: path}, func(r *imds.Response) (entries []json.RawMessage, err error) {
		if err = r.JSON(&entries); err == nil && entries == nil {
			err = errors.New("not a list of events")
		}
		return entries, err
	})
	if err != nil {
		return nil, err
	}
	if err := kit.CheckLimit(len(entries), imds.MaxEvents, "events"); err != nil {
		return nil, err
	}
	var events []imds.Event
	for i, raw := range entries {
		var entry struct {
			EventID, Code, Description, State string
			NotBefore, NotAfter               any
		}
		_ = json.Unmarshal(raw, &entry) // a field of the wrong type leaves the others readable
		switch {
		case entry.EventID == "" && entry.Code == "":
			err = &imds.Error{Path: path, Err: fmt.Errorf("%w: entry %d is not an event", imds.ErrMalformed, i)}
		case !isOver(entry.State):
			events = append(events, imds.Event{
				ID: entry.EventID, Kind: maintenanceKind(entry.Code), Code: entry.Code,
				Description: entry.Description, NotBefore: parseTime(entry.NotBefore), NotAfter: parseTime(entry.NotAfter), Raw: raw,
			})
		}
	}
	return events, err
}

func isOver(state string) bool {
	state = strings.ToLower(state)
	return state == "completed" || state == "canceled" || state == "cancelled"
}

func maintenanceKind(code string) imds.EventKind {
	switch code {
	case "instance-retirement":
		return imds.KindTerminate
	case "instance-stop":
		return imds.KindStop
	case "instance-reboot", "system-reboot":
		return imds.KindReboot
	}
	return imds.KindOther
}
