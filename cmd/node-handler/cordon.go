package main

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cloudmeta/cloudmeta/imds"
)

// cordonWait is the longest that evictions wait for the cordon.
const cordonWait = 1500 * time.Millisecond

// What a drain leaves on the Node. These names outlast an upgrade, so they must not change.
const (
	// taintKey has the event's kind as its value.
	taintKey = "cloudmeta/interruption"
	// eventsAnnotation lists the events for which the node has been cordoned.
	eventsAnnotation = "cloudmeta/events"
	// cordonAnnotation is present if we set the cordon, and did not find it set.
	cordonAnnotation = "cloudmeta/cordoned"
	// excludedByUs is our value of the label that excludes a node from load balancers.
	excludedByUs = "cloudmeta"
)

// A nodeChange is a JSON merge patch of a Node, in its three parts.
type nodeChange struct {
	labels, annotations, spec object
	// fallback is the part that matters most, for a cluster whose policy refuses the whole.
	fallback *nodeChange
}

// cordon keeps trying to cordon the node until it succeeds or ctx ends, and returns the
// Node. It calls delayed if the first attempt fails or is slow.
func (d *drainer) cordon(ctx context.Context, e imds.Event, delayed func()) (*corev1.Node, error) {
	var answered, reconnected atomic.Bool
	defer time.AfterFunc(cordonWait, func() {
		if !answered.Load() {
			reconnected.Store(true)
			d.reconnect()
		}
		delayed()
	}).Stop()
	plan := func(current *corev1.Node) *nodeChange {
		answered.Store(true)
		return planCordon(current, e, d.excludeFromLoadBalancers)
	}
	for reported := false; ctx.Err() == nil; {
		node, changed, err := d.node.update(ctx, plan)
		if changed && !hasOurTaint(node) {
			d.reports.send(reasonCordoned, e, "The node is cordoned, but the cluster refused the taint")
		} else if changed {
			d.reports.send(reasonCordoned, e, "The node is cordoned")
		}
		switch {
		case err == nil:
			return node, nil
		case ctx.Err() != nil, reconnected.Swap(false): // The failure was our own doing.
			continue
		case !reported:
			reported = true
			delayed()
			d.rights.recheckAfter(err)
			d.blocked(e, "cordoning the node: "+causeOf(err, ""))
		}
		sleep(ctx, retryInterval)
	}
	return nil, context.Cause(ctx)
}

// isRefusal reports whether err has one of the statuses by which admission says no.
func isRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// isClosed reports whether the node, which may be nil, keeps new pods out.
func isClosed(n *corev1.Node) bool {
	return n != nil && (n.Spec.Unschedulable || hasOurTaint(n))
}

// planCordon returns the change that takes the node out of service for an event. It
// is made once for each event, so that a cordon which someone has since cleared stays
// cleared, even if the handler restarts.
func planCordon(n *corev1.Node, e imds.Event, excludeFromLoadBalancers bool) *nodeChange {
	events := strings.Fields(n.Annotations[eventsAnnotation])
	if slices.Contains(events, e.ID) {
		return nil
	}
	taint := corev1.Taint{Key: taintKey, Value: string(e.Kind), Effect: corev1.TaintEffectNoSchedule}
	change := &nodeChange{
		labels:      object{},
		annotations: object{eventsAnnotation: strings.Join(append(events, e.ID), " ")},
		spec:        object{"taints": append(otherTaints(n), taint)},
	}
	change.fallback = &nodeChange{labels: object{}, annotations: change.annotations, spec: object{}}
	if !n.Spec.Unschedulable {
		change.spec["unschedulable"], change.fallback.spec["unschedulable"] = true, true
		change.annotations[cordonAnnotation] = "true"
	}
	if _, excluded := n.Labels[corev1.LabelNodeExcludeBalancers]; excludeFromLoadBalancers && !excluded {
		change.labels[corev1.LabelNodeExcludeBalancers] = excludedByUs
	}
	return change
}

// planRestore returns the change that undoes what planCordon did and nothing else,
// or nil if there is nothing to undo. The events to keep stay listed as cordoned for.
func planRestore(n *corev1.Node, keep ...string) *nodeChange {
	change := &nodeChange{labels: object{}, annotations: object{}, spec: object{}}
	for _, key := range []string{eventsAnnotation, cordonAnnotation} {
		if _, ok := n.Annotations[key]; ok {
			change.annotations[key] = nil
		}
	}
	if kept := strings.Join(keep, " "); kept != "" {
		change.annotations[eventsAnnotation] = kept
		if n.Annotations[eventsAnnotation] == kept {
			delete(change.annotations, eventsAnnotation)
		}
	}
	if hasOurTaint(n) {
		change.spec["taints"] = otherTaints(n)
	}
	if n.Labels[corev1.LabelNodeExcludeBalancers] == excludedByUs {
		change.labels[corev1.LabelNodeExcludeBalancers] = nil
	}
	if _, byUs := n.Annotations[cordonAnnotation]; byUs && !cordonedByOthers(n) {
		change.spec["unschedulable"] = nil
	}
	if len(change.labels)+len(change.annotations)+len(change.spec) == 0 {
		return nil
	}
	return change
}

func isOurTaint(t corev1.Taint) bool { return t.Key == taintKey }

func hasOurTaint(n *corev1.Node) bool { return slices.ContainsFunc(n.Spec.Taints, isOurTaint) }

func otherTaints(n *corev1.Node) []corev1.Taint {
	return slices.DeleteFunc(slices.Clone(n.Spec.Taints), isOurTaint)
}

// cordonedByOthers reports whether the node's cordon was set by another program.
// The API server records who last set each field, so this holds even if they cleared
// our cordon and set their own while the handler was not running.
func cordonedByOthers(n *corev1.Node) bool {
	// Under these names the API server keeps fields whose setter it has forgotten.
	forgotten := []string{"ancient-changes", "before-first-apply"}
	return slices.ContainsFunc(settersOf(n.ManagedFields, "unschedulable"), func(name string) bool {
		return !strings.HasPrefix(name, component) && !slices.Contains(forgotten, name)
	})
}

// settersOf returns the programs that set a field of an object's spec.
func settersOf(entries []metav1.ManagedFieldsEntry, field string) (names []string) {
	for _, entry := range entries {
		var set struct {
			Spec map[string]json.RawMessage `json:"f:spec"`
		}
		if entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.Raw, &set) == nil && set.Spec["f:"+field] != nil {
			names = append(names, entry.Manager)
		}
	}
	return names
}
