package otelimds

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/cloudmeta/cloudmeta/imds"
)

// Observe reports [imds.Client.Health] at each collection, until the registration
// is unregistered: the state of each breaker, and the age and pending events of
// each feed that is being watched. It sends no request.
//
// The series are told apart only by cloud, so observe one client for each.
func Observe(client *imds.Client, opts *Options) (metric.Registration, error) {
	if client == nil {
		return nil, fmt.Errorf("otelimds: %w: no client", imds.ErrInvalid)
	}
	o, meter := &observer{client: client}, opts.meter()
	var errs [3]error
	o.age, errs[0] = meter.Float64ObservableGauge("cloudmeta.feed.age", metric.WithUnit("s"),
		metric.WithDescription("Time since a watched feed's last good poll, or since the watch began if it has had none."))
	o.events, errs[1] = meter.Int64ObservableUpDownCounter("cloudmeta.feed.event.count", metric.WithUnit("{event}"),
		metric.WithDescription("This machine's pending events in a watched feed, as last known."))
	o.breaker, errs[2] = meter.Int64ObservableUpDownCounter("cloudmeta.breaker.status", metric.WithUnit("1"),
		metric.WithDescription("1 for the state that a circuit breaker is in, and 0 for the other."))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("otelimds: %w", err)
	}
	registration, err := meter.RegisterCallback(o.observe, o.age, o.events, o.breaker)
	if err != nil {
		return nil, fmt.Errorf("otelimds: %w", err)
	}
	return registration, nil
}

type observer struct {
	client          *imds.Client
	age             metric.Float64ObservableGauge
	events, breaker metric.Int64ObservableUpDownCounter
}

func (o *observer) observe(_ context.Context, out metric.Observer) error {
	health, cloud := o.client.Health(), cloudProvider(o.client.Cloud())
	for name, b := range map[string]imds.BreakerHealth{"metadata": health.Metadata, "credentials": health.Credentials} {
		var open int64
		if b.Open {
			open = 1
		}
		for state, value := range map[string]int64{"open": open, "closed": 1 - open} {
			out.ObserveInt64(o.breaker, value, metric.WithAttributes(cloud,
				attribute.String("cloudmeta.breaker.name", name), attribute.String("cloudmeta.breaker.state", state)))
		}
	}
	for _, feed := range health.Feeds {
		if feed.WatchedSince.IsZero() {
			continue // its age would only grow, and raise a false alarm
		}
		attrs := metric.WithAttributes(cloud, attribute.String("cloudmeta.feed.name", feed.Name))
		// A feed that has never answered has an age but no count, since 0 would claim
		// that no event is pending.
		since := feed.WatchedSince
		if !feed.LastSuccess.IsZero() {
			since = feed.LastSuccess
			out.ObserveInt64(o.events, int64(feed.Pending), attrs)
		}
		out.ObserveFloat64(o.age, time.Since(since).Seconds(), attrs)
	}
	return nil
}
