package main

import (
	"context"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	// budgetsWait is the longest that evictions wait for the list of budgets.
	budgetsWait = 1500 * time.Millisecond
	// turnLimit is the longest that one eviction holds up the next.
	turnLimit = 500 * time.Millisecond
	// queueLimit is the longest that an eviction waits for its turn.
	queueLimit = 5 * time.Second
)

// A budget is a disruption budget, whose pods take turns to be evicted. Each eviction
// writes to the budget, and when two writes collide, the API server sleeps for half a
// second before it tries the loser again.
type budget struct {
	selector labels.Selector
	turn     chan struct{} // is full while an eviction is under way
}

// budgetsIn returns a function that gives a namespace's budgets, and reads them on its
// first call. They serve only for speed, so a failure gives none.
func (d *drainer) budgetsIn(ctx context.Context, namespace string) func() []budget {
	return sync.OnceValue(func() (budgets []budget) {
		var list policyv1.PodDisruptionBudgetList
		err := d.api.Policy(http.MethodGet, "poddisruptionbudgets").Namespace(namespace).
			Param("resourceVersion", fromCache).Timeout(budgetsWait).Do(ctx).Into(&list)
		if err != nil {
			d.log.Debug("cannot list disruption budgets", "namespace", namespace, "err", err)
		}
		for _, item := range list.Items {
			if selector, err := metav1.LabelSelectorAsSelector(item.Spec.Selector); err == nil {
				budgets = append(budgets, budget{selector: selector, turn: make(chan struct{}, 1)})
			}
		}
		return budgets
	})
}

// inTurn calls evict once no other pod of the same budget is being evicted, or
// after queueLimit.
func inTurn(ctx context.Context, budgets []budget, pod *corev1.Pod, evict func() error) error {
	for _, b := range budgets {
		if !b.selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		select {
		case b.turn <- struct{}{}:
			release := sync.OnceFunc(func() { <-b.turn })
			defer release()
			defer time.AfterFunc(turnLimit, release).Stop()
		case <-time.After(queueLimit): // By now a collision costs less than the wait.
		case <-ctx.Done():
			return ctx.Err()
		}
		break
	}
	return evict()
}
