package main

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/imds"
)

func TestNoticeForKeepsTheCloudsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now := time.Now()
		for _, test := range []struct {
			name    string
			event   imds.Event
			left    time.Duration
			guessed bool
		}{
			{name: "our clock is behind", event: imds.Event{NotBefore: now.Add(time.Minute), ClockOffset: 10 * time.Second}, left: 50 * time.Second},
			{name: "overdue", event: imds.Event{NotBefore: now.Add(-time.Minute)}, left: -time.Minute},
			{name: "started early", event: imds.Event{NotBefore: now.Add(time.Minute), Started: true}, guessed: true},
			{name: "as on GCP", event: imds.Event{Kind: imds.KindPreempt, NotBefore: now, Estimated: true, FirstSeen: now}, left: 30 * time.Second, guessed: true},
			{name: "no time", event: imds.Event{FirstSeen: now.Add(-10 * time.Second)}, left: 20 * time.Second, guessed: true},
		} {
			n := noticeFor(test.event)
			assert.Equal(t, test.left, n.Deadline.Sub(now), test.name)
			assert.Equal(t, test.guessed, n.Guessed, test.name)
		}
	})
}
