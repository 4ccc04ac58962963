package main

import (
	"cmp"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

func TestPodsOfABudgetTakeTurns(t *testing.T) {
	for _, test := range []struct {
		name, app           string
		pods                int // 20 if not given
		eachTakes, wantLast time.Duration
	}{
		{name: "in turn", app: "db", eachTakes: 10 * time.Millisecond, wantLast: 190 * time.Millisecond},
		{name: "no budget", app: "web", eachTakes: 10 * time.Millisecond, wantLast: 0},
		{name: "hung evictions", app: "db", eachTakes: time.Minute, wantLast: queueLimit},
		{name: "slow evictions", app: "db", eachTakes: 400 * time.Millisecond, wantLast: queueLimit},
		{name: "two hung evictions", app: "db", pods: 2, eachTakes: time.Minute, wantLast: turnLimit},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pods := cmp.Or(test.pods, 20)
				budgets := []budget{{selector: labels.SelectorFromSet(labels.Set{"app": "db"}), turn: make(chan struct{}, 1)}}
				pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": test.app}}}
				start, sent := time.Now(), make(chan time.Duration, pods)
				var tasks sync.WaitGroup
				for range pods {
					tasks.Go(func() {
						assert.NoError(t, inTurn(t.Context(), budgets, pod, func() error {
							sent <- time.Since(start)
							time.Sleep(test.eachTakes)
							return nil
						}))
					})
				}
				tasks.Wait()
				var last time.Duration
				for range pods {
					last = max(last, <-sent)
				}
				assert.Equal(t, test.wantLast, last)
			})
		})
	}
}
