package imdstest

import (
	"net/http"
	"net/url"
	"time"
)

// A Request is an entry in a server's log.
type Request struct {
	Time   time.Time // of arrival
	Method string
	Path   string // unescaped
	Query  url.Values
	Header http.Header

	// Status is that of the answer, or 0 if there has been none.
	Status int

	// RateLimited reports that the cloud's own limit refused the request, and
	// not a Fault.
	RateLimited bool
}

const logSize = 10_000

// requestLog is a ring of the newest requests.
type requestLog struct {
	entries []*Request
	oldest  int
}

func (l *requestLog) add(r *Request) {
	if len(l.entries) < logSize {
		l.entries = append(l.entries, r)
		return
	}
	l.entries[l.oldest] = r
	l.oldest = (l.oldest + 1) % logSize
}

// Requests returns copies of the newest 10,000 requests, in order of arrival.
// Refused requests are among them, unless a real socket refused the connection.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	out := make([]Request, len(s.log.entries))
	for i := range out {
		r := *s.log.entries[(s.log.oldest+i)%len(out)]
		r.Header = r.Header.Clone()
		r.Query = url.Values(http.Header(r.Query).Clone())
		out[i] = r
	}
	return out
}

// ClearRequests empties the log. Rate limits are not affected.
func (s *Server) ClearRequests() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log = requestLog{}
}
