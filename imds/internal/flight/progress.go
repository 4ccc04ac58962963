package flight

import (
	"slices"
	"sync"
	"time"
)

// A RequestState is the state of one of a flight's requests, across its attempts.
type RequestState struct {
	Path          string
	Attempts      int       // how often it has been sent
	LastSent      time.Time // when it was last sent
	AnsweredAt    time.Time // when it got a usable answer, if it has
	Overdue       bool      // an answer has taken longer than usual
	Cause         error     // its latest failure
	Paced         bool      // it has never been sent, because of a rate limit
	NextAttemptAt time.Time // nothing will happen to it before this time
}

// InTrouble reports whether the request has failed or is overdue.
func (r RequestState) InTrouble() bool { return r.Cause != nil || r.Overdue }

// rank orders requests by how well they explain why a flight has no result yet.
func (r RequestState) rank() int {
	switch {
	case r.Cause != nil:
		return 4
	case r.Overdue:
		return 3
	case r.Attempts > 0:
		return 2
	case r.Paced:
		return 1
	}
	return 0
}

// Progress is what a waiter can learn before the flight ends.
type Progress struct {
	// Request is the unfinished request that best explains the wait.
	Request RequestState
	// LastSent and LastAnswer are the latest among all requests, finished or not.
	LastSent, LastAnswer time.Time
	// Partial is the part of the result that is known so far.
	Partial any
}

// progress is a flight's record of its requests. Each request writes only its own
// state, so concurrent ones cannot overwrite each other's.
type progress struct {
	mu         sync.Mutex
	requests   []*Tracker // unfinished; the one that failed last is at the end
	lastSent   time.Time
	lastAnswer time.Time
	partial    any
	changed    chan struct{} // nil while nobody listens
}

// Progress returns the progress so far, and a channel that is closed when a
// request next meets trouble or has to wait. Good news wakes nobody.
func (f *Flight) Progress() (Progress, <-chan struct{}) {
	p := &f.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.changed == nil {
		p.changed = make(chan struct{})
	}
	return Progress{Request: p.worstLocked(), LastSent: p.lastSent, LastAnswer: p.lastAnswer, Partial: p.partial}, p.changed
}

// NoteAnswer records that other work which the flight was waiting for has succeeded.
func (f *Flight) NoteAnswer() {
	f.progress.mu.Lock()
	defer f.progress.mu.Unlock()
	f.progress.lastAnswer = time.Now()
}

// SetPartial records the part of the result that is known so far.
func (f *Flight) SetPartial(value any) {
	f.progress.mu.Lock()
	defer f.progress.mu.Unlock()
	f.progress.partial = value
}

func (p *progress) worstLocked() (worst RequestState) {
	for _, t := range p.requests {
		if t.state.rank() >= worst.rank() {
			worst = t.state
		}
	}
	return worst
}

func (p *progress) wakeLocked() {
	if worst := p.worstLocked(); p.changed != nil && (worst.InTrouble() || worst.Paced) {
		close(p.changed)
		p.changed = nil
	}
}

func (p *progress) removeLocked(t *Tracker) {
	p.requests = slices.DeleteFunc(p.requests, func(other *Tracker) bool { return other == t })
}

// A Tracker is how one request reports its state to the flight's waiters.
type Tracker struct {
	progress *progress
	state    RequestState // guarded by progress.mu
}

// Track adds a request to the flight. The caller must call End.
func (f *Flight) Track() *Tracker {
	t := &Tracker{progress: &f.progress}
	f.progress.mu.Lock()
	defer f.progress.mu.Unlock()
	f.progress.requests = append(f.progress.requests, t)
	return t
}

// State returns the request's state.
func (t *Tracker) State() RequestState {
	t.progress.mu.Lock()
	defer t.progress.mu.Unlock()
	return t.state
}

// Update edits the request's state, and returns the result.
func (t *Tracker) Update(edit func(*RequestState)) RequestState {
	p := t.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	cause := t.state.Cause
	edit(&t.state)
	if t.state.Cause != cause { //nolint:errorlint // a new failure is a new value
		p.removeLocked(t)
		p.requests = append(p.requests, t)
	}
	if t.state.LastSent.After(p.lastSent) {
		p.lastSent = t.state.LastSent
	}
	if t.state.AnsweredAt.After(p.lastAnswer) {
		p.lastAnswer = t.state.AnsweredAt
	}
	p.wakeLocked()
	return t.state
}

// End takes the request out of the flight's progress.
func (t *Tracker) End() {
	t.progress.mu.Lock()
	defer t.progress.mu.Unlock()
	t.progress.removeLocked(t)
	t.progress.wakeLocked()
}
