package imdstest

import (
	"errors"
	"fmt"
	"net/http"
	"time"
)

const (
	gcpPreempted   signal = "preempted"
	gcpMaintenance signal = "maintenance-event"
	gcpUpcoming    signal = "upcoming-maintenance"
	gcpShutdown    signal = "shutdown-details"

	gcpMigrate = "MIGRATE_ON_HOST_MAINTENANCE"
)

func (*gcp) preemption() string { return string(gcpPreempted) }

func (g *gcp) accept(s *Server, e *event) error {
	if g.serverless != "" {
		return errNoEvents
	}
	var notice time.Duration
	switch e.Code {
	case string(gcpPreempted):
		e.signal = gcpPreempted
	case string(gcpUpcoming):
		e.signal, notice = gcpUpcoming, 7*24*time.Hour
		g.hadUpcoming = true
	case "STOPPED", "DELETED":
		e.signal, notice = gcpShutdown, 10*time.Minute
	default:
		e.signal = gcpMaintenance
	}
	if e.Code == gcpMigrate && !g.warnsOfMigration {
		return errors.New("imdstest: GCP migrates without warning, because instance/maintenance-event has not been read since the last migration")
	}
	e.fill(fmt.Sprintf("%s-%d", e.signal, s.eventCount), notice)
	return nil
}

// trackMigration notes the end of a migration. GCP warns of the next one only if
// maintenance-event is read again.
func (g *gcp) trackMigration(s *Server) {
	e, _ := s.signalled(gcpMaintenance)
	was := g.migrating
	if g.migrating = e.Code == gcpMigrate; was && !g.migrating {
		g.warnsOfMigration = false
	}
}

func (g *gcp) addEvents(s *Server, instance keys) {
	set := func(key signal, node any) { instance[string(key)] = node }
	set(gcpPreempted, "FALSE")
	set(gcpMaintenance, "NONE")
	set(gcpUpcoming, endpoint(func(c *call) reply {
		if g.hadUpcoming {
			return g.answer(c, http.StatusOK, "NONE")
		}
		return g.answerJSON(c, http.StatusServiceUnavailable, object{"error": "no notifications have been received yet, try again later"})
	}))
	if s.machine.GCP.MaintenanceDirectory {
		set(gcpUpcoming, object{"maintenanceType": "", "maintenanceStatus": "", "windowStartTime": ""})
	}
	if s.machine.GCP.GracefulShutdown {
		set(gcpShutdown, keys{"stop-state": "UNSPECIFIED", "target-state": "UNSPECIFIED"})
	}
	for _, e := range s.events {
		e = s.asWritten(e)
		switch e.signal {
		case gcpPreempted:
			set(e.signal, "TRUE")
		case gcpMaintenance:
			set(e.signal, e.Code)
		case gcpUpcoming:
			if notice := upcomingMaintenance(e); s.machine.GCP.MaintenanceDirectory {
				set(e.signal, notice)
			} else {
				set(e.signal, document{notice})
			}
		case gcpShutdown:
			set(e.signal, shutdownDetails(e))
		}
	}
}

func upcomingMaintenance(e event) object {
	doc := object{
		"maintenanceType":       "SCHEDULED",
		"maintenanceStatus":     "PENDING",
		"canReschedule":         "true",
		"windowStartTime":       rfc3339(e.NotBefore),
		"latestWindowStartTime": rfc3339(e.NotBefore),
	}
	if e.Started {
		doc["maintenanceStatus"], doc["canReschedule"] = "ONGOING", "false"
	}
	if !e.NotAfter.IsZero() {
		doc["windowEndTime"] = rfc3339(e.NotAfter)
	}
	if e.Description != "" {
		doc["maintenanceReason"] = e.Description
	}
	return doc
}

// shutdownDetails chooses request-timestamp and max-duration so that their sum is
// the event's NotBefore.
func shutdownDetails(e event) keys {
	deadline := e.NotBefore.Unix()
	requested := min(e.published.Unix(), deadline-1)
	details := keys{
		"stop-state":        "STOPPING",
		"target-state":      e.Code,
		"request-timestamp": rfc3339(time.Unix(requested, 0)),
	}
	if !e.Started {
		details["stop-state"], details["max-duration"] = "PENDING_STOP", fmt.Sprint(deadline-requested)
	}
	return details
}
