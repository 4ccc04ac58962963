package handler

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/cloudmeta/cloudmeta/imds"
)

// A State says how far the machine, or one of its events, has got.
type State string

// The states.
const (
	Idle     State = "idle"     // there is nothing to drain for
	Pending  State = "pending"  // an event is not yet due
	Draining State = "draining" // a drain is running, or waits for a retry or its turn
	Drained  State = "drained"  // the drain has succeeded, and the event still stands
	Unknown  State = "unknown"  // the events cannot be read
)

// Status is what a [Handler] knows and is doing.
type Status struct {
	// State is Unknown whenever Err is set, though drains carry on. Otherwise it is
	// the first of Draining, Drained and Pending that any event is in, or else Idle.
	State State
	// Reason explains State to a person. Its wording may change.
	Reason string
	// Err is why the events are unknown: a feed is failing or has yet to answer, or
	// the handler is not running.
	Err error
	// Events are all of this machine's events as last known, the most urgent first.
	Events []EventStatus
	// RestoreErr and StoreErr are the latest failures of Restore and of the store,
	// until they next succeed.
	RestoreErr, StoreErr error
}

// EventStatus is how far one event has got.
type EventStatus struct {
	imds.Event
	// State is Idle for a kind that is not drained for, and for a reboot that is
	// over. It is never Unknown.
	State State
	// Err is the latest failure of the drain, or after that of the approval.
	Err error
}

var (
	errNotRunning = errors.New("the handler is not running")
	errNotHeard   = fmt.Errorf("%w: no answer yet", imds.ErrUnavailable)
)

func (s Status) clone() Status {
	s.Events = slices.Clone(s.Events)
	for i := range s.Events {
		s.Events[i].Event = cloneEvent(s.Events[i].Event)
	}
	return s
}

// publishStatus makes the loop's state visible, if it has changed.
func (l *loop) publishStatus() {
	s := Status{Err: l.unknown, RestoreErr: l.restore.err, StoreErr: l.storeErr()}
	for _, j := range l.jobs {
		e := EventStatus{Event: j.event, State: l.stateOf(j), Err: j.drain.err}
		if j.drained {
			e.Err = j.approval.err
		}
		s.Events = append(s.Events, e)
	}
	s.State, s.Reason = summarize(s)
	if !reflect.DeepEqual(&s, l.status.Load()) {
		l.status.Store(&s)
		l.statuses.send(s)
	}
}

func summarize(s Status) (_ State, reason string) {
	if s.Err != nil {
		return Unknown, s.Err.Error()
	}
	for _, state := range []State{Draining, Drained, Pending} {
		for _, e := range s.Events {
			if e.State != state {
				continue
			}
			if reason = fmt.Sprintf("%s event %s", e.Kind, e.ID); e.Err != nil {
				reason = fmt.Sprintf("%s: %v", reason, e.Err)
			}
			return state, reason
		}
	}
	if s.RestoreErr != nil {
		return Idle, fmt.Sprintf("the restore failed: %v", s.RestoreErr)
	}
	return Idle, "no event calls for a drain"
}
