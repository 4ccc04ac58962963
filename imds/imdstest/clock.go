package imdstest

import (
	"net/http"
	"time"
)

// A Server keeps all its times in the real clock, and converts them only as it
// writes them. So a change of Machine.ClockOffset applies to everything at once.

// serviceTime returns what the service's clock shows at t. Zero stays zero.
func (s *Server) serviceTime(t time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	return t.Add(s.machine.ClockOffset)
}

// asWritten returns e with its times in the service's clock.
func (s *Server) asWritten(e event) event {
	e.NotBefore, e.NotAfter, e.published = s.serviceTime(e.NotBefore), s.serviceTime(e.NotAfter), s.serviceTime(e.published)
	return e
}

// setDate adds the Date header, unless a wrapped handler has set its own.
func (s *Server) setDate(h http.Header) {
	if _, set := h["Date"]; !set && !s.machine.NoDate {
		h["Date"] = []string{s.serviceTime(time.Now()).UTC().Format(http.TimeFormat)}
	}
}
