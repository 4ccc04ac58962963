package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/cloudmeta/cloudmeta/cmd/node-handler/internal/kube"
	"github.com/cloudmeta/cloudmeta/handler"
	"github.com/cloudmeta/cloudmeta/imds"
)

const (
	// retryInterval is how often a drain looks for pods, and repeats what has failed.
	retryInterval = time.Second
	// cordonWait is the longest that evictions wait for the cordon.
	cordonWait = 1500 * time.Millisecond
)

// errRescheduled ends an attempt, so that the next one gets the new deadline.
var errRescheduled = errors.New("the event's time has changed")

// A drainer does the work that the handler calls for.
type drainer struct {
	config
	background context.Context // for work that goes on after a drain has returned
	late       taskGroup       // that work
	api        *kube.Client
	node       *node
	status     *statusSource
	rights     *rights
	reports    *reporter
	metrics    *metrics
	log        *slog.Logger
}

func (d *drainer) options(client *imds.Client) handler.Options {
	options := handler.Options{
		Drain:  d.drain,
		Kinds:  d.actions.kinds(),
		Lead:   d.lead,
		Logger: d.log,
		OnStatus: func(s handler.Status) {
			wake(d.status.changed)
			d.reports.noteEvents(s.Events)
		},
		// With the last reports, this fits the 30 s that Kubernetes and GCP allow.
		StopTimeout: 24 * time.Second,
	}
	if d.dryRun {
		return options
	}
	options.Restore, options.Store = d.restore, d.node
	if d.approve {
		options.Approve = func(ctx context.Context, e imds.Event) error {
			if d.actions[e.Kind] != actionDrain { // The pods are still running.
				return nil
			}
			return client.Approve(ctx, e, nil)
		}
	}
	return options
}

func (d *drainer) drain(ctx context.Context, n handler.Notice) error {
	switch action := d.actions[n.Kind]; {
	case action == actionReport: // With no kind to act on, the handler falls back to its own.
		return nil
	case d.dryRun:
		return d.rehearse(ctx, n)
	case action == actionCordon:
		cordoned, wait := d.startCordon(ctx, n)
		wait()
		if !cordoned() {
			return context.Cause(ctx)
		}
		return nil
	}

	began := time.Now()
	if err := d.cordonAndEvict(ctx, n); err != nil {
		return err
	}
	d.metrics.drained(ctx, n.Kind, time.Since(began))
	d.reports.send(reasonDrained, n.Event, "The node is empty")
	d.late.start(d.background, func(ctx context.Context) { d.evictLateArrivals(ctx, n) })
	return nil
}

// cordonAndEvict returns once the node is cordoned and its pods have gone. It retries
// through any failure itself, so that a deadline which is only a guess stays put.
func (d *drainer) cordonAndEvict(ctx context.Context, n handler.Notice) error {
	ctx, cancel := context.WithCancel(ctx)
	cordoned, wait := d.startCordon(ctx, n)
	defer wait()
	defer cancel()
	s := d.newSweep(n)
	defer s.stop()

	for ticks := time.Tick(retryInterval); ; {
		// A list from before the cordon could miss a pod that was scheduled in between.
		if wasCordoned := cordoned(); s.evictAll(ctx) && wasCordoned {
			return nil
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if latest, ok := d.status.find(n.Event); ok && rescheduled(n.Event, latest.Event) {
			return errRescheduled
		}
	}
}

// startCordon keeps trying to cordon the node until it succeeds or ctx ends. It
// returns after the first attempt, since evictions matter more than the cordon does.
func (d *drainer) startCordon(ctx context.Context, n handler.Notice) (cordoned func() bool, wait func()) {
	var answered, reconnected, succeeded atomic.Bool
	plan := func(current *corev1.Node) *nodeChange {
		answered.Store(true)
		return planCordon(current, n.Event, d.excludeFromLoadBalancers)
	}
	tried := make(chan struct{}, 1)
	var task sync.WaitGroup
	task.Go(func() {
		for reported := false; ; {
			changed, err := d.node.update(ctx, plan)
			if changed {
				d.reports.send(reasonCordoned, n.Event, "The node is cordoned")
			}
			succeeded.Store(err == nil)
			wake(tried)
			switch {
			case err == nil, ctx.Err() != nil:
				return
			case reconnected.Swap(false): // The failure was our own doing.
				continue
			case !reported:
				reported = true
				d.failed(n, fmt.Errorf("cordoning the node: %w", err))
			}
			sleep(ctx, retryInterval)
		}
	})

	select {
	case <-tried:
	case <-time.After(cordonWait):
		if !answered.Load() {
			reconnected.Store(true)
			d.reconnect()
		}
	}
	return succeeded.Load, task.Wait
}

// reconnect replaces a connection that may have died in silence, which would take
// client-go 45 s to notice.
func (d *drainer) reconnect() {
	d.log.Warn("the API server has not answered; reconnecting")
	d.api.Reconnect()
}

// rehearse reports what a drain would do.
func (d *drainer) rehearse(ctx context.Context, n handler.Notice) error {
	message := "The node would be cordoned"
	if d.actions[n.Kind] == actionDrain {
		pods, err := d.listPods(ctx, fromCache)
		if err != nil {
			return err
		}
		message += fmt.Sprintf(", and %d pods evicted", len(pods))
	}
	d.reports.send(reasonDryRun, n.Event, message)
	return nil
}

func (d *drainer) restore(ctx context.Context) error {
	d.late.stop() // The pods that the uncordon lets in must not be evicted.
	changed, err := d.node.update(ctx, planRestore)
	if changed {
		d.reports.send(reasonRestored, imds.Event{}, "The handler has undone its changes to the node")
	}
	return err
}

// failed tells people of a failure that will be retried.
func (d *drainer) failed(n handler.Notice, err error) {
	d.rights.recheckAfter(err)
	d.reports.send(reasonDrainBlocked, n.Event, fmt.Sprintf("Retrying every second after a failure in %v", err))
}
