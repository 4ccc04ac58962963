package gcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/kit"
)

// The names of the event feeds, which are the keys that they read.
const (
	FeedPreempted           = "preempted"
	FeedMaintenanceEvent    = "maintenance-event"
	FeedUpcomingMaintenance = "upcoming-maintenance"
	FeedShutdownDetails     = "shutdown-details"
)

// A signal is a key that announces one event at most.
type signal struct {
	request imds.Request
	hold    time.Duration // the longest that the server may hold a long poll
	parse   func(*imds.Response) ([]imds.Event, error)
	// onVM is for a key that a VM may lack until it has an event, and that a GKE pod always
	// lacks. It is set once the server has proved to be a VM's.
	onVM *atomic.Bool
}

func feeds(preemptionNotice time.Duration) []imds.Feed {
	feed := func(name string, interval time.Duration, s signal) imds.Feed {
		return imds.Feed{Name: name, Interval: interval, Poll: s.poll, Wait: s.wait}
	}
	onVM := new(atomic.Bool)
	preempted := func(r *imds.Response) ([]imds.Event, error) { return parsePreempted(r, preemptionNotice) }
	upcoming := request("instance/upcoming-maintenance", url.Values{"alt": {"json"}})
	upcoming.Check = checkUpcoming
	return []imds.Feed{
		feed(FeedPreempted, 2*time.Second, signal{request("instance/preempted", nil), 10 * time.Second, preempted, nil}),
		// Google warns of a migration only if this very key has been read. Its directory does not count.
		feed(FeedMaintenanceEvent, 5*time.Second, signal{request("instance/maintenance-event", nil), time.Minute, parseMaintenance, nil}),
		feed(FeedUpcomingMaintenance, 5*time.Second, signal{upcoming, time.Minute, parseUpcoming, onVM}),
		feed(FeedShutdownDetails, 5*time.Second, signal{request("instance/shutdown-details/", recursive()), time.Minute, parseShutdown, onVM}),
	}
}

func (s signal) poll(ctx context.Context, conn *imds.Conn) ([]imds.Event, error) {
	start := time.Now()
	events, _, err := s.read(ctx, conn, againAfter403(s.request))
	if s.onVM != nil && len(events) > 0 {
		s.onVM.Store(true)
	}
	if s.onVM == nil || !errors.Is(err, imds.ErrNotFound) {
		return events, hiddenIfAbsent(err)
	}
	if s.onVM.Load() {
		return nil, nil
	}
	// The feed is not read meanwhile, so this gets only as long as a slow service needs.
	limited, cancel := context.WithTimeout(ctx, 2*time.Second+2*time.Since(start))
	defer cancel()
	if err := requireVM(limited, conn); err != nil {
		return nil, err
	}
	s.onVM.Store(true)
	return s.poll(ctx, conn)
}

func (s signal) wait(ctx context.Context, conn *imds.Conn, etag string) ([]imds.Event, string, error) {
	req := imds.Request{Path: s.request.Path, Header: s.request.Header, Check: s.request.Check}
	req.Query = url.Values{
		"wait_for_change": {"true"},
		"last_etag":       {cmp.Or(etag, "0")}, // 0 never matches, so the answer comes at once
		"timeout_sec":     {strconv.Itoa(int(s.hold.Seconds()))},
	}
	maps.Copy(req.Query, s.request.Query)
	// Give the server time to end the poll, because it keeps abandoned ones open.
	ctx, cancel := context.WithTimeout(ctx, s.hold+5*time.Second)
	defer cancel()
	return s.read(ctx, conn, req)
}

func (s signal) read(ctx context.Context, conn *imds.Conn, req imds.Request) (_ []imds.Event, etag string, _ error) {
	type state struct {
		events []imds.Event
		etag   string
	}
	got, err := imds.Fetch(ctx, conn, req, func(r *imds.Response) (state, error) {
		events, err := s.parse(r)
		return state{events, r.Header.Get("ETag")}, err
	})
	if kit.Status(err) == http.StatusMovedPermanently && !strings.HasSuffix(req.Path, "/") {
		// Some servers keep upcoming-maintenance as a directory.
		dir := imds.Request{Path: req.Path + "/", Query: recursive(), Header: req.Header, Check: req.Check}
		maps.Copy(dir.Query, req.Query)
		return s.read(ctx, conn, dir)
	}
	if errors.Is(err, errIdle) {
		err = nil
	}
	return got.events, got.etag, err
}

func parsePreempted(r *imds.Response, notice time.Duration) ([]imds.Event, error) {
	switch value, err := r.Text(); {
	case err != nil || strings.EqualFold(value, "FALSE"):
		return nil, err
	case !strings.EqualFold(value, "TRUE"):
		return nil, errors.New("neither TRUE nor FALSE")
	}
	return []imds.Event{{ID: "preempted", Kind: imds.KindPreempt, Code: "preempted", NotBefore: time.Now().Add(notice), Estimated: true, Raw: r.Body}}, nil
}

func parseMaintenance(r *imds.Response) ([]imds.Event, error) {
	value, err := r.Text()
	if err != nil || value == "NONE" {
		return nil, err
	}
	event := imds.Event{ID: eventID("", value), Kind: imds.KindOther, Code: value, Raw: r.Body}
	switch value {
	case "MIGRATE_ON_HOST_MAINTENANCE":
		event.Kind, event.NotBefore, event.Estimated = imds.KindPause, time.Now().Add(time.Minute), true
	case "TERMINATE_ON_HOST_MAINTENANCE": // Most machines get an hour, but the newest GPU series only this.
		event.Kind, event.NotBefore, event.Estimated = imds.KindStop, time.Now().Add(10*time.Minute), true
	default:
		// An unknown value is disruptive, so stray text must not pass for one.
		notInConstant := func(c rune) bool { return (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '_' }
		if value == "ERROR" || len(value) < 4 || len(value) > 128 || value[0] < 'A' || strings.ContainsFunc(value, notInConstant) {
			return nil, errors.New("not a maintenance event")
		}
	}
	return []imds.Event{event}, nil
}

func eventID(prefix, constant string) string {
	return prefix + strings.ToLower(strings.ReplaceAll(constant, "_", "-"))
}

var errIdle = fmt.Errorf("%w: no maintenance is planned", imds.ErrNotFound)

// checkUpcoming recognizes the 503 that this key gives until maintenance is first
// planned, which is no failure.
func checkUpcoming(r *imds.Response) error {
	if r.Status == http.StatusServiceUnavailable && saysNoNotifications(r) {
		return errIdle
	}
	return checkFlavor(r)
}

func saysNoNotifications(r *imds.Response) bool {
	return bytes.Contains(bytes.ToLower(r.Body), []byte("no notifications"))
}

// normalizedFields reads a JSON object's scalars and lists as text, by names in lower case and
// without underscores. Google's own pages disagree on both spelling and types.
func normalizedFields(r *imds.Response) (map[string]string, error) {
	var doc map[string]any
	if err := r.JSON(&doc); err != nil {
		return nil, err
	}
	if _, failed := doc["error"]; failed || doc == nil {
		return nil, r.Fail(imds.ErrMalformed, "")
	}
	fields := make(map[string]string, len(doc))
	for _, written := range slices.Sorted(maps.Keys(doc)) { // If two spellings clash, the same one always wins.
		name := strings.ToLower(strings.ReplaceAll(strings.ReplaceAll(written, "_", ""), "-", ""))
		switch value := doc[written].(type) {
		case string:
			fields[name] = value
		case []any:
			fields[name] = strings.Trim(fmt.Sprint(value), "[]")
		case float64:
			fields[name] = strconv.FormatFloat(value, 'f', -1, 64)
		}
	}
	return fields, nil
}

func parseUpcoming(r *imds.Response) ([]imds.Event, error) {
	if string(bytes.Trim(r.Body, "\" \r\n")) == "NONE" {
		return nil, nil
	}
	fields, err := normalizedFields(r)
	kind, status, start := cmp.Or(fields["maintenancetype"], fields["type"]), fields["maintenancestatus"], fields["windowstarttime"]
	switch {
	case kind == "NONE" || status == "COMPLETE" || err != nil && saysNoNotifications(r):
		return nil, nil
	case err != nil:
		return nil, err
	case kind == "" && status == "" && start == "":
		if len(fields) == 0 {
			return nil, errIdle // A proxy can answer "{}" too, and this has the client check for one.
		}
		if _, blank := fields["maintenancestatus"]; blank { // An idle directory has the keys, with no values.
			return nil, nil
		}
		return nil, errors.New("not a maintenance notice")
	}
	return []imds.Event{{
		ID: FeedUpcomingMaintenance, Kind: imds.KindAdvisory, Code: FeedUpcomingMaintenance,
		Description: strings.Join(strings.Fields(kind+" "+status+" "+cmp.Or(fields["maintenancereasons"], fields["maintenancereason"])), " "),
		NotBefore:   parseTime(start), NotAfter: parseTime(fields["windowendtime"]), Started: status == "ONGOING", Raw: r.Body,
	}}, nil
}

func parseShutdown(r *imds.Response) ([]imds.Event, error) {
	fields, err := normalizedFields(r)
	state, hasState := fields["stopstate"]
	target := fields["targetstate"]
	if len(fields) > 0 && !hasState {
		return nil, errors.New("no stop state")
	}
	// The idle form is not documented, so only the two known states count.
	if state != "PENDING_STOP" && state != "STOPPING" {
		return nil, err
	}
	event := imds.Event{ID: eventID("shutdown-", cmp.Or(target, "unknown")), Kind: imds.KindOther, Code: target, Started: state == "STOPPING", Raw: r.Body}
	switch target {
	case "DELETED":
		event.Kind = imds.KindTerminate
	case "STOPPED":
		event.Kind = imds.KindStop
	}
	seconds, err := strconv.ParseUint(strings.TrimSuffix(fields["maxduration"], "s"), 10, 31)
	if event.IssuedAt = parseTime(fields["requesttimestamp"]); err == nil && !event.IssuedAt.IsZero() {
		event.NotBefore = event.IssuedAt.Add(time.Duration(seconds) * time.Second)
	}
	return []imds.Event{event}, nil
}
