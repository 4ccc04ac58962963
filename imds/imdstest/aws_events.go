package imdstest

import (
	"cmp"
	"fmt"
	"time"
)

const (
	awsSpot      signal = "spot/instance-action"
	awsRebalance signal = "events/recommendations/rebalance"
	awsLifecycle signal = "autoscaling/target-lifecycle-state"

	awsMaintenanceTime = "2 Jan 2006 15:04:05 GMT"
)

func (*aws) preemption() string { return "terminate" }

func (*aws) accept(s *Server, e *event) error {
	var notice time.Duration
	switch {
	case e.Code == "terminate" || e.Code == "stop":
		e.signal, notice = awsSpot, 2*time.Minute
	case e.Code == "hibernate":
		e.signal = awsSpot
	case e.Code == "rebalance":
		e.signal = awsRebalance
	case 'A' <= e.Code[0] && e.Code[0] <= 'Z':
		e.signal = awsLifecycle
	default:
		notice = 14 * 24 * time.Hour
	}
	e.fill(fmt.Sprintf("instance-event-%017x", s.eventCount), notice)
	return nil
}

func (f files) putAWSEvents(s *Server) {
	scheduled, history := []object{}, []object{}
	for _, e := range s.events {
		e = s.asWritten(e)
		path := awsMeta + string(e.signal)
		switch e.signal {
		case awsSpot:
			f[path] = toJSON(object{"action": e.Code, "time": rfc3339(e.NotBefore)})
			if e.Code == "terminate" {
				f[awsMeta+"spot/termination-time"] = rfc3339(e.NotBefore)
			}
		case awsRebalance:
			f[path] = toJSON(object{"noticeTime": rfc3339(e.NotBefore)})
		case awsLifecycle:
			f[path] = e.Code
		default:
			entry := awsMaintenance(e)
			scheduled = append(scheduled, entry)
			if entry["State"] != "active" {
				history = append(history, entry)
			}
		}
	}
	f[awsMeta+"events/maintenance/scheduled"] = toJSON(scheduled)
	f[awsMeta+"events/maintenance/history"] = toJSON(history)
}

func awsMaintenance(e event) object {
	switch e.State {
	case "completed":
		e.Description = "[Completed] " + e.Description
	case "canceled":
		e.Description = "[Canceled] " + e.Description
	}
	entry := object{
		"EventId":     e.ID,
		"Code":        e.Code,
		"Description": e.Description,
		"State":       cmp.Or(e.State, "active"),
		"NotBefore":   e.NotBefore.UTC().Format(awsMaintenanceTime),
	}
	if !e.NotAfter.IsZero() {
		entry["NotAfter"] = e.NotAfter.UTC().Format(awsMaintenanceTime)
	}
	return entry
}
