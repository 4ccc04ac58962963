package main

import (
	"time"

	"github.com/cloudmeta/cloudmeta/handler"
	"github.com/cloudmeta/cloudmeta/imds"
)

// shutdownTime is about how long a machine takes to shut down.
const shutdownTime = 30 * time.Second

func rescheduled(before, after imds.Event) bool {
	return !after.NotBefore.Equal(before.NotBefore) || after.Started != before.Started
}

// noticeFor returns an event with its deadline on this machine's clock. Unlike the
// handler's notices, it keeps a deadline that has passed.
func noticeFor(e imds.Event) handler.Notice {
	n := handler.Notice{Event: e, Deadline: e.NotBefore.Add(-e.ClockOffset), Guessed: e.Estimated}
	// GCP gives a preemption no time, and the estimate is only when its shutdown began.
	if e.NotBefore.IsZero() || e.Estimated && e.Kind == imds.KindPreempt {
		n.Deadline, n.Guessed = e.FirstSeen.Add(shutdownTime), true
	}
	if now := time.Now(); e.Started && n.Deadline.After(now) {
		n.Deadline, n.Guessed = now, true
	}
	return n
}
