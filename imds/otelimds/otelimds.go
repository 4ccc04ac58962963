// Package otelimds reports an [imds.Client]'s work to OpenTelemetry, and
// describes the machine as a resource.
//
// [NewTrace] gives a span for each call, and metrics of calls, requests and token
// refreshes. [Observe] adds metrics of the client's state, among them
// cloudmeta.feed.age, which is the one to alert on. [NewDetector] and
// [Attributes] give the cloud and host attributes of the semantic conventions.
//
// No secret reaches a span or metric, no path reaches a metric, and no trace
// header is sent to the service. docs/observability.md lists every name.
package otelimds

import (
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

const scope = "github.com/cloudmeta/cloudmeta/imds/otelimds"

// Options choose where telemetry goes. A nil pointer, or a nil field, is the
// global provider.
type Options struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
}

func (o *Options) tracer() trace.Tracer {
	if o == nil || o.TracerProvider == nil {
		return otel.Tracer(scope)
	}
	return o.TracerProvider.Tracer(scope)
}

func (o *Options) meter() metric.Meter {
	if o == nil || o.MeterProvider == nil {
		return otel.Meter(scope)
	}
	return o.MeterProvider.Meter(scope)
}
