package imdstest

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

// NewTable returns a Server that answers from a table of paths, for a cloud that
// this package has no emulator of. It ignores a request's query. The Server has
// the same faults, request log and transports as one from [Wrap].
//
// [Server.Publish] takes the name of one of the sample's Events as its Code, and
// gives two minutes' notice by default. [Server.Preempt] publishes "preempt". A
// path holds one event at a time. The sample's functions must not use the Server.
//
// The sample's Credentials last six hours, or [Machine.CredentialLifetime], and are
// replaced shortly before they expire, or by [Server.RotateCredentials].
func NewTable(sample imds.Sample) *Server {
	t := &table{
		paths: maps.Clone(sample.Paths), header: sample.Header.Clone(),
		credentials: maps.Clone(sample.Credentials), events: maps.Clone(sample.Events),
	}
	t.wrapped = wrapped{handler: t}
	t.server = newServer(t, Machine{})
	return t.server
}

// A table is a wrapped handler that also has events.
type table struct {
	wrapped
	server *Server

	// These are the fields of an [imds.Sample], and do not change.
	paths       map[string]string
	header      http.Header
	credentials map[string]func(secret string, expires time.Time) string
	events      map[string]func(time.Time) (path, body string)
}

func (t *table) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, found := t.lookUp(r.Method, r.URL.Path)
	switch {
	case r.Method == http.MethodGet && !t.hasHeader(r):
		http.Error(w, "a required header is missing or wrong", http.StatusUnauthorized)
	case !found:
		http.NotFound(w, r)
	default:
		_, _ = io.WriteString(w, body)
	}
}

func (t *table) hasHeader(r *http.Request) bool {
	for name, values := range t.header {
		if !slices.Equal(r.Header.Values(name), values) {
			return false
		}
	}
	return true
}

func (t *table) lookUp(method, path string) (body string, found bool) {
	if method == http.MethodGet {
		t.server.mu.Lock()
		e, pending := t.server.signalled(signal(path))
		t.server.mu.Unlock()
		if pending {
			_, body = t.events[e.Code](e.NotBefore)
			return body, true
		}
		if render := t.credentials[path]; render != nil {
			return render(t.issue(path)), true
		}
		if body, found = t.paths[path]; found {
			return body, true
		}
	}
	body, found = t.paths[method+" "+path]
	return body, found
}

// issue returns the current credential for a path, with its expiry in the service's clock.
func (t *table) issue(path string) (secret string, expires time.Time) {
	t.server.mu.Lock()
	defer t.server.mu.Unlock()
	c := t.server.credential(path, 6*time.Hour)
	return fmt.Sprintf("imdstest-secret-%d", c.serial), t.server.serviceTime(c.expires)
}

func (*table) preemption() string { return "preempt" }

func (t *table) accept(s *Server, e *event) error {
	render := t.events[e.Code]
	switch {
	case len(t.events) == 0:
		return errNoEvents
	case render == nil:
		return fmt.Errorf("imdstest: the table has no event %q, only %q", e.Code, slices.Sorted(maps.Keys(t.events)))
	}
	e.fill(fmt.Sprintf("%s-%d", e.Code, s.eventCount), 2*time.Minute)
	path, _ := render(e.NotBefore)
	e.signal = signal(path)
	return nil
}
