package imds

import (
	"bytes"
	"slices"
	"time"
)

// An EventKind says what will happen to the machine, in terms common to all
// clouds.
type EventKind string

// The kinds of event.
const (
	KindPreempt   EventKind = "preempt"   // a Spot machine is taken back
	KindTerminate EventKind = "terminate" // the machine is deleted
	KindStop      EventKind = "stop"
	KindReboot    EventKind = "reboot"
	KindRedeploy  EventKind = "redeploy" // it moves to another host, and loses local disks
	KindPause     EventKind = "pause"    // it freezes briefly, and keeps its memory
	KindAdvisory  EventKind = "advisory" // an early warning, or a change that stops nothing
	KindOther     EventKind = "other"    // unknown to this library; see Event.Code
)

// Disruptive reports whether running work may be lost. That is so for every
// kind but [KindPause] and [KindAdvisory], unknown ones included.
func (k EventKind) Disruptive() bool { return k != KindPause && k != KindAdvisory }

// An Initiator says who started an event.
type Initiator string

// The initiators. The zero value means that the cloud does not say.
const (
	InitiatorPlatform Initiator = "platform" // the cloud itself
	InitiatorUser     Initiator = "user"     // someone with rights over the machine
)

// An Event is the cloud's notice of something that will happen to a machine.
type Event struct {
	// ID is the same across polls and restarts, and is a valid Kubernetes label
	// value. Where the cloud gives none it names the signal, as "spot-terminate"
	// does, and so comes again if the signal does.
	ID   string
	Kind EventKind
	// Code is the cloud's own word for the event.
	Code        string
	Description string
	// Initiator is who started the event, where the cloud says (Azure).
	Initiator Initiator

	// IssuedAt is when the cloud issued the notice, by its own clock, or zero if it
	// does not say. An AWS rebalance recommendation and a GCP shutdown have it.
	IssuedAt time.Time
	// NotBefore and NotAfter bound the start. Each is zero if unknown.
	NotBefore, NotAfter time.Time
	// Estimated is set if NotBefore is a guess from the cloud's usual notice.
	Estimated bool
	// ClockOffset is how far the clock that wrote NotBefore is ahead of this
	// machine's, or zero if they agree. [Event.Due] allows for it. If the service
	// does not tell its time, a preemption that seems more than ten minutes away
	// gets the offset that makes it due at once, since no cloud gives such notice.
	ClockOffset time.Duration
	// FirstSeen is when this client first saw the event.
	FirstSeen time.Time
	// Duration is how long the interruption should last, if DurationKnown is set.
	Duration      time.Duration
	DurationKnown bool
	Started       bool

	// Resources names the machines affected, where the cloud says (Azure).
	Resources []string
	// Foreign is set if this machine is not among them.
	Foreign bool
	// Approvable is set if [Client.Approve] can start the event early.
	Approvable bool

	// Feed names the feed that reported the event.
	Feed string
	// Raw is the event as the service wrote it.
	Raw []byte
}

// Due reports whether it is time to act, for a caller that needs lead time to
// do so: the event has started, starts within lead, or has no known time. If this
// machine's clock and the service's differ, it is due when either says so.
func (e Event) Due(lead time.Duration) bool {
	return e.Started || e.NotBefore.IsZero() || time.Until(e.NotBefore.Add(-max(e.ClockOffset, 0))) <= lead
}

// cloneEvents returns copies that share no memory with the events.
func cloneEvents(events []Event) []Event {
	var clones []Event
	for _, e := range events {
		e.Resources, e.Raw = slices.Clone(e.Resources), bytes.Clone(e.Raw)
		clones = append(clones, e)
	}
	return clones
}

// equal leaves out Raw, which can differ in ways that mean nothing.
func (e Event) equal(o Event) bool {
	return e.ID == o.ID && e.Kind == o.Kind && e.Code == o.Code && e.Description == o.Description &&
		e.Initiator == o.Initiator && e.IssuedAt.Equal(o.IssuedAt) &&
		e.NotBefore.Equal(o.NotBefore) && e.NotAfter.Equal(o.NotAfter) && e.Estimated == o.Estimated && e.ClockOffset == o.ClockOffset &&
		e.FirstSeen.Equal(o.FirstSeen) && e.Duration == o.Duration && e.DurationKnown == o.DurationKnown &&
		e.Started == o.Started && slices.Equal(e.Resources, o.Resources) &&
		e.Foreign == o.Foreign && e.Approvable == o.Approvable && e.Feed == o.Feed
}
