package main

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/cloudmeta/cloudmeta/handler"
	"github.com/cloudmeta/cloudmeta/imds"
)

// A statusSource gives the handler's status, and an unknown one until there is a
// handler. It is safe for concurrent use.
type statusSource struct {
	source  atomic.Pointer[func() handler.Status]
	changed chan struct{} // wakes the goroutine that keeps the node condition
}

func newStatusSource() *statusSource {
	s := &statusSource{changed: make(chan struct{}, 1)}
	s.setUnknown(errors.New("the cloud has not been detected yet"))
	return s
}

func (s *statusSource) get() handler.Status { return (*s.source.Load())() }

func (s *statusSource) setUnknown(err error) {
	get := func() handler.Status { return handler.Status{State: handler.Unknown, Reason: err.Error(), Err: err} }
	s.source.Store(&get)
}

func (s *statusSource) follow(h *handler.Handler) {
	get := h.Status
	s.source.Store(&get)
}

// find returns the latest state of an event. It returns false if the event has gone,
// even if another has come with the same ID.
func (s *statusSource) find(e imds.Event) (handler.EventStatus, bool) {
	events := s.get().Events
	i := slices.IndexFunc(events, sameEvent(e))
	if i < 0 {
		return handler.EventStatus{}, false
	}
	return events[i], true
}

func sameEvent(e imds.Event) func(handler.EventStatus) bool {
	return func(other handler.EventStatus) bool {
		return other.Feed == e.Feed && other.ID == e.ID && other.FirstSeen.Equal(e.FirstSeen)
	}
}

// wake signals a channel of capacity 1, unless a signal is waiting there already.
func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
