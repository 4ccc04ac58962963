package imdstest

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// A Fault applies an Effect to some requests. With only Effect set, it applies
// to all of them until it is removed.
type Fault struct {
	Effect Effect

	Method string // empty matches every method
	Path   string // a substring of the URL's path; empty matches every path

	Skip  int // let this many matching requests pass first
	Every int // then affect only each Nth one
	Count int // and stop after affecting this many; 0 is no limit

	After time.Duration // begin this long after Inject
	For   time.Duration // and last this long; 0 is until removed
}

// An Effect is what a [Fault] does to a request. The zero Effect serves it as
// usual, and so exempts it from the faults injected later.
type Effect struct {
	kind   effectKind
	status int
	wait   time.Duration
	text   string
}

type effectKind int

const (
	healthy effectKind = iota
	hang
	delay
	queue
	fail
	respond
	reset
	refuse
	blackhole
	cutOff
	webPage
	endless
	redirect
	revoke
	hopLimit
	proxy
)

// Hang accepts the request and never answers.
func Hang() Effect { return Effect{kind: hang} }

// Delay waits for d and then serves the request. An AWS session token's life
// still counts from the request's arrival.
func Delay(d time.Duration) Effect { return Effect{kind: delay, wait: d} }

// Queue gives the service a finite capacity, shared by all its clients. Requests
// are served one at a time, in order of arrival, and each takes perRequest, even
// if its client has given up. A GCP long poll takes one turn, and is then held
// outside the queue.
//
// A Server has one queue, which all its Queue faults use. To stall it, inject a
// Queue with a long perRequest and a Count of 1 before the lasting one.
func Queue(perRequest time.Duration) Effect { return Effect{kind: queue, wait: perRequest} }

// enqueue adds work to the queue, and returns how long it is until that is done.
func (s *Server) enqueue(work time.Duration) time.Duration {
	wait := max(time.Until(s.queueEnds), 0) + max(work, 0)
	s.queueEnds = time.Now().Add(wait)
	return wait
}

// Status answers with the code and the cloud's own error body. A code outside
// 200 to 599 gives a 500 that says so.
func Status(code int) Effect { return checkStatus(Effect{kind: fail, status: code}) }

// Throttle answers 429, with a Retry-After header if retryAfter is positive.
// The header is rounded up to whole seconds.
func Throttle(retryAfter time.Duration) Effect {
	return Effect{kind: fail, status: http.StatusTooManyRequests, wait: retryAfter}
}

// Respond answers with the code, the body and the cloud's usual headers. A code
// outside 200 to 599 gives a 500 that says so.
func Respond(code int, body string) Effect {
	return checkStatus(Effect{kind: respond, status: code, text: body})
}

func checkStatus(e Effect) Effect {
	if e.status < 200 || e.status > 599 {
		text := fmt.Sprintf("imdstest: the fault's status %d is not from 200 to 599", e.status)
		return Effect{kind: respond, status: http.StatusInternalServerError, text: text}
	}
	return e
}

// Reset reads the request and resets the connection. To reset requests that are
// already being held, use [Server.DropConnections].
func Reset() Effect { return Effect{kind: reset} }

// Refuse refuses the connection. A real socket cannot know the request before
// it accepts, so there it resets the connection instead, unless the fault is
// the first in force and is limited only by After and For.
func Refuse() Effect { return Effect{kind: refuse} }

// Blackhole never completes the connection. On a real socket it acts as [Hang].
func Blackhole() Effect { return Effect{kind: blackhole} }

// CutOff serves the request but ends the body halfway.
func CutOff() Effect { return Effect{kind: cutOff} }

// Empty answers 200 with no body.
func Empty() Effect { return Respond(http.StatusOK, "") }

// HTML answers 200 with a web page and none of the cloud's headers, as a
// captive portal does.
func HTML() Effect { return Effect{kind: webPage} }

// Proxy answers with the code, no body and none of the cloud's headers, as a proxy
// or sidecar does in the service's place. To let some paths pass, first inject a
// Fault with no Effect for each. A code outside 200 to 599 gives a 500 that says so.
func Proxy(code int) Effect { return checkStatus(Effect{kind: proxy, status: code}) }

// Endless answers 200 with a body that never ends.
func Endless() Effect { return Effect{kind: endless} }

// Redirect answers 307 with url as the location.
func Redirect(url string) Effect { return Effect{kind: redirect, text: url} }

// RevokeToken revokes all AWS session tokens and then serves the request.
func RevokeToken() Effect { return Effect{kind: revoke} }

// HopLimit never answers the PUT for an AWS session token, as happens in a
// container when the hop limit is too low. It matches no other request.
func HopLimit() Effect { return Effect{kind: hopLimit} }

// An injection is a Fault that has been injected, with its counters.
type injection struct {
	Fault
	start    time.Time
	seen     int // matching requests that no earlier fault affected
	affected int
}

// Inject adds a fault and returns a function that removes it.
//
// A request meets the faults in the order of their injection. The first that
// affects it wins, and the later ones do not count it, so faults with a Count
// apply one after another. The cloud's own rate limit comes before every effect
// but [Refuse] and [Blackhole], and no fault counts a request that it refuses.
func (s *Server) Inject(f Fault) (remove func()) {
	in := &injection{Fault: f, start: time.Now().Add(f.After)}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, in)
	s.syncSocket()
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.faults = slices.DeleteFunc(s.faults, func(other *injection) bool { return other == in })
		s.syncSocket()
	}
}

// Heal removes all faults, and any backlog of a [Queue]. Requests that are already
// hung stay hung.
func (s *Server) Heal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults, s.queueEnds = nil, time.Time{}
	s.syncSocket()
}

func (in *injection) expired(now time.Time) bool {
	return in.Count > 0 && in.affected >= in.Count || in.For != 0 && !now.Before(in.start.Add(in.For))
}

func (in *injection) inForce(now time.Time) bool {
	return !now.Before(in.start) && !in.expired(now)
}

func (in *injection) matches(r *Request) bool {
	if in.Effect.kind == hopLimit && (r.Method != http.MethodPut || !strings.HasSuffix(r.Path, "/api/token")) {
		return false
	}
	return in.inForce(r.Time) &&
		(in.Method == "" || strings.EqualFold(in.Method, r.Method)) &&
		strings.Contains(r.Path, in.Path)
}

// affectsNext reports whether the fault will affect the next request that matches.
func (in *injection) affectsNext() bool {
	n := in.seen + 1 - in.Skip
	return n > 0 && n%max(in.Every, 1) == 0
}

// effectOn returns what the faults would do to r, without counting it.
func (s *Server) effectOn(r *Request) Effect {
	for _, in := range s.faults {
		if in.matches(r) && in.affectsNext() {
			return in.Effect
		}
	}
	return Effect{}
}

// countFaults counts r against the faults that it meets, and removes those that
// have expired.
func (s *Server) countFaults(r *Request) {
	for _, in := range s.faults {
		if !in.matches(r) {
			continue
		}
		affects := in.affectsNext()
		in.seen++
		if affects {
			in.affected++
			break
		}
	}
	s.faults = slices.DeleteFunc(s.faults, func(in *injection) bool { return in.expired(r.Time) })
}
