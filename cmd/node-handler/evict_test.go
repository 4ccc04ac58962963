package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cloudmeta/cloudmeta/handler"
	"github.com/cloudmeta/cloudmeta/imds"
)

func TestShortenedGrace(t *testing.T) {
	const unchanged = -1
	now := time.Now()
	for _, test := range []struct {
		name              string
		kind              imds.EventKind
		guessed           bool
		left, stoppingFor time.Duration
		own, want         int64
	}{
		{name: "cut and rounded down", kind: imds.KindPreempt, left: 25900 * time.Millisecond, own: 300, want: 25},
		{name: "never raised", kind: imds.KindPreempt, left: time.Minute, own: 10, want: unchanged},
		{name: "never below a second", kind: imds.KindPreempt, left: time.Millisecond, own: 300, want: 1},
		{name: "the pod's own zero", kind: imds.KindPreempt, left: time.Millisecond, own: 0, want: unchanged},
		{name: "preemption with no time", kind: imds.KindPreempt, guessed: true, left: 30 * time.Second, own: 300, want: 30},
		{name: "overdue preemption", kind: imds.KindPreempt, left: -time.Hour, own: 300, want: 30},
		{name: "reboot with a time", kind: imds.KindReboot, left: time.Minute, own: 300, want: 60},
		{name: "advisory with no time", kind: imds.KindAdvisory, guessed: true, left: 30 * time.Second, own: 300, want: unchanged},
		{name: "overdue reboot", kind: imds.KindReboot, left: -time.Second, own: 300, want: unchanged},
		{name: "stopping for too long", kind: imds.KindPreempt, left: 20 * time.Second, stoppingFor: time.Minute, own: 300, want: 80},
		{name: "stopping in time", kind: imds.KindPreempt, left: 20 * time.Second, stoppingFor: 290 * time.Second, own: 300, want: unchanged},
	} {
		t.Run(test.name, func(t *testing.T) {
			pod := &corev1.Pod{Spec: corev1.PodSpec{TerminationGracePeriodSeconds: &test.own}}
			if test.stoppingFor > 0 {
				pod.DeletionGracePeriodSeconds = &test.own
				pod.DeletionTimestamp = &metav1.Time{Time: now.Add(time.Duration(test.own)*time.Second - test.stoppingFor)}
			}
			got := int64(unchanged)
			notice := handler.Notice{Event: imds.Event{Kind: test.kind}, Deadline: now.Add(test.left), Guessed: test.guessed}
			if grace := shortenedGrace(pod, notice, now); grace != nil {
				got = *grace
			}
			assert.Equal(t, test.want, got)
		})
	}
}
