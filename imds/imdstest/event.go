package imdstest

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// An Event is a notice of an interruption. It stays as published until it is
// replaced, withdrawn or approved: the passing of NotBefore changes nothing.
// Fields that a feed has no place for are ignored.
type Event struct {
	// ID names the event. If it is empty, Publish makes one up. Only Azure and
	// AWS scheduled maintenance show it to clients.
	ID string

	// Code is the cloud's own word for the event, and chooses the feed.
	//
	// On AWS, "terminate", "stop" and "hibernate" are Spot notices and
	// "rebalance" is a rebalance recommendation. Any other code is an Auto
	// Scaling state if it starts with a capital ("Terminated"), and scheduled
	// maintenance if not ("system-reboot").
	//
	// On Azure it is the EventType, whether known ("Reboot") or not.
	//
	// On GCP, "preempted" and "upcoming-maintenance" set those keys, and
	// "STOPPED" and "DELETED" set shutdown-details. Any other code is the value
	// of maintenance-event ("TERMINATE_ON_HOST_MAINTENANCE").
	Code string

	// NotBefore is when the interruption may begin; for "rebalance", when the
	// recommendation was made. Zero means the cloud's usual notice from now.
	NotBefore time.Time

	// NotAfter ends a maintenance window on AWS and GCP. Zero leaves it out.
	NotAfter time.Time

	// Started shows the event as Started on Azure, and as ONGOING or STOPPING
	// on GCP.
	Started bool

	Description string

	// Resources names the VMs that an Azure event affects. Nil means this one.
	Resources []string

	// Duration is the expected length of an Azure interruption. Zero is served
	// as unknown (-1), and less than a second as none (0).
	Duration time.Duration

	// ByUser makes the source of an Azure event User instead of Platform.
	ByUser bool

	// State is that of AWS scheduled maintenance. Empty means "active". An event
	// in any other state ("completed", "canceled") is in the history as well.
	State string
}

// A signal names a feed that holds one event at most, such as the Spot notice.
// The other feeds are lists.
type signal string

// An event is an Event that has been published.
type event struct {
	Event
	signal    signal // empty in a feed that is a list
	published time.Time
}

// An eventService is a service that has events.
type eventService interface {
	// accept chooses e's feed and fills in its defaults, or rejects it.
	accept(s *Server, e *event) error
	// preemption is the code of the cloud's Spot notice.
	preemption() string
}

var errNoEvents = fmt.Errorf("imdstest: this service has no events: %w", errors.ErrUnsupported)

// Publish announces e and returns its ID. It replaces the event that has the
// same ID, and the one in the same feed if that feed holds a single value.
//
// It fails for an event that the cloud cannot express; on OpenStack and [Wrap]
// the error matches [errors.ErrUnsupported]. GCP gives warning of
// MIGRATE_ON_HOST_MAINTENANCE only if maintenance-event itself has been read
// since the last migration, so until then Publish fails for that code too.
func (s *Server) Publish(e Event) (id string, err error) {
	cloud, ok := s.service.(eventService)
	if !ok {
		return "", errNoEvents
	}
	if e.Code == "" {
		return "", errors.New("imdstest: the event has no Code")
	}
	if _, isAzure := cloud.(*azure); !isAzure && len(e.Resources) > 0 {
		return "", fmt.Errorf("imdstest: only Azure events have Resources: %w", errors.ErrUnsupported)
	}
	e.Resources = slices.Clone(e.Resources)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.eventCount++
	next := event{Event: e, published: time.Now()}
	if err := cloud.accept(s, &next); err != nil {
		return "", err
	}
	replaced := func(old event) bool {
		return old.ID == next.ID || old.signal != "" && old.signal == next.signal
	}
	at := slices.IndexFunc(s.events, replaced)
	if at < 0 {
		at = len(s.events)
	}
	s.events = slices.Insert(slices.DeleteFunc(s.events, replaced), at, next)
	s.eventsChanged()
	return next.ID, nil
}

// Preempt publishes this cloud's Spot notice, to take effect after notice, so
// that one test can run on AWS, Azure and GCP. GCP's notice carries no time.
func (s *Server) Preempt(notice time.Duration) (id string, err error) {
	cloud, ok := s.service.(eventService)
	if !ok {
		return "", errNoEvents
	}
	return s.Publish(Event{Code: cloud.preemption(), NotBefore: time.Now().Add(notice)})
}

// Withdraw removes the event with this ID, if there is one.
func (s *Server) Withdraw(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.events, func(e event) bool { return e.ID == id }); i >= 0 {
		s.events = slices.Delete(s.events, i, i+1)
		s.eventsChanged()
	}
}

// Approved returns the IDs of the Azure events that clients have approved, each
// once, in order of approval. Approval starts an event.
func (s *Server) Approved() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.approved)
}

func (s *Server) eventsChanged() {
	s.incarnation++
	if g, ok := s.service.(*gcp); ok {
		g.trackMigration(s)
	}
	s.notify()
}

// signalled returns the event that a signal holds, as the service writes it.
func (s *Server) signalled(sig signal) (event, bool) {
	for _, e := range s.events {
		if e.signal == sig {
			return s.asWritten(e), true
		}
	}
	return event{}, false
}

// fill gives e an ID and a start time where it has none.
func (e *event) fill(id string, notice time.Duration) {
	if e.ID == "" {
		e.ID = id
	}
	if e.NotBefore.IsZero() {
		e.NotBefore = e.published.Add(notice)
	}
}
