package imdstest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

var azureEventVersions = []string{
	"2017-03-01", "2017-08-01", "2017-11-01", "2019-01-01", "2019-04-01", "2019-08-01", "2020-07-01", "2024-07-09",
}

// azureEventTypes gives each type's usual notice and the first api-version that
// shows it, where these are not 15 minutes and the oldest.
var azureEventTypes = map[string]struct {
	notice time.Duration
	since  string
}{
	"Redeploy":                    {notice: 10 * time.Minute},
	"Preempt":                     {30 * time.Second, "2017-11-01"},
	"Terminate":                   {5 * time.Minute, "2019-01-01"},
	"SpotRebalanceRecommendation": {since: "2024-07-09"},
}

func (*azure) preemption() string { return "Preempt" }

func (*azure) accept(s *Server, e *event) error {
	notice := cmp.Or(azureEventTypes[e.Code].notice, 15*time.Minute)
	e.fill(fmt.Sprintf("5B0E7C1A-92D4-4E0B-8C55-%012X", s.eventCount), notice)
	return nil
}

func (a *azure) scheduledEvents(c *call) (reply, error) {
	s, version := c.server, c.Query.Get("api-version")
	switch {
	case c.Method != http.MethodGet && c.Method != http.MethodPost:
		return a.failure(c, http.StatusMethodNotAllowed), nil
	case version == "":
		return a.badVersion(c, azureEventVersions), nil
	case !slices.Contains(azureEventVersions, version):
		return a.failure(c, http.StatusNotFound), nil
	}
	if c.Time.Sub(a.eventsAsked) > 24*time.Hour {
		a.eventsReady = c.Time.Add(s.machine.Azure.FirstEventsDelay)
	}
	a.eventsAsked = c.Time
	if d := time.Until(a.eventsReady); d > 0 {
		if err := c.wait(d, nil); err != nil {
			return reply{}, err
		}
	}
	if c.Method == http.MethodPost {
		return a.approve(c), nil
	}
	list := []object{}
	for _, e := range s.events {
		if version >= azureEventTypes[e.Code].since {
			list = append(list, azureEvent(s.asWritten(e), s.machine.Name, version))
		}
	}
	return a.answer(c, http.StatusOK, toJSON(object{"DocumentIncarnation": s.incarnation + 1, "Events": list})), nil
}

func azureEvent(e event, self, version string) object {
	resources := slices.Clone(e.Resources)
	if resources == nil {
		resources = []string{self}
	}
	if version < "2017-08-01" {
		for i := range resources {
			resources[i] = "_" + resources[i]
		}
	}
	entry := object{
		"EventId":      e.ID,
		"EventType":    e.Code,
		"ResourceType": "VirtualMachine",
		"Resources":    resources,
		"EventStatus":  "Scheduled",
		"NotBefore":    e.NotBefore.UTC().Format(http.TimeFormat),
	}
	if e.Started {
		entry["EventStatus"], entry["NotBefore"] = "Started", ""
	}
	if version >= "2019-04-01" {
		entry["Description"] = e.Description
	}
	if version >= "2019-08-01" {
		entry["EventSource"] = "Platform"
		if e.ByUser {
			entry["EventSource"] = "User"
		}
	}
	if version >= "2020-07-01" {
		entry["DurationInSeconds"] = -1
		if e.Duration > 0 {
			entry["DurationInSeconds"] = int64(e.Duration / time.Second)
		}
	}
	return entry
}

// approve starts all the events that a request names, or none. Azure does not
// document its answer to an unknown ID, so this gives the stricter one.
func (a *azure) approve(c *call) reply {
	s := c.server
	var body struct {
		StartRequests []struct {
			ID string `json:"EventId"`
		}
	}
	if err := json.Unmarshal(c.body, &body); err != nil || len(body.StartRequests) == 0 {
		return a.reject(c, http.StatusBadRequest, "Bad request. The body is malformed")
	}
	var named []*event
	for _, start := range body.StartRequests {
		i := slices.IndexFunc(s.events, func(e event) bool { return strings.EqualFold(e.ID, start.ID) })
		if i < 0 {
			return a.reject(c, http.StatusBadRequest, "Bad request. The event is unknown")
		}
		named = append(named, &s.events[i])
	}
	for _, e := range named {
		if !slices.Contains(s.approved, e.ID) {
			s.approved = append(s.approved, e.ID)
		}
		if !e.Started {
			e.Started = true
			s.eventsChanged()
		}
	}
	return a.answer(c, http.StatusOK, "")
}
