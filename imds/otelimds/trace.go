package otelimds

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/cloudmeta/cloudmeta/imds"
)

// NewTrace returns hooks for [imds.Options.Trace], which any number of clients
// may share. Each call gets a span, with its requests as events. The polls of
// [imds.Client.Watch] are counted, and get no span.
//
// It fails only if the meter provider refuses an instrument.
func NewTrace(opts *Options) (*imds.Trace, error) {
	h, meter := &hooks{tracer: opts.tracer()}, opts.meter()
	var errs [3]error
	h.duration, errs[0] = meter.Float64Histogram("cloudmeta.call.duration", metric.WithUnit("s"),
		metric.WithDescription("Duration of calls to the metadata client, retries included."),
		// From a cache hit to Azure's first read of events.
		metric.WithExplicitBucketBoundaries(0.001, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120))
	h.attempts, errs[1] = meter.Int64Counter("cloudmeta.attempts", metric.WithUnit("{attempt}"),
		metric.WithDescription("HTTP requests to the metadata service, polls included."))
	h.refreshes, errs[2] = meter.Int64Counter("cloudmeta.token.refreshes", metric.WithUnit("{refresh}"),
		metric.WithDescription("Efforts to get a session token or a credential."))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("otelimds: %w", err)
	}
	return &imds.Trace{Call: h.call, Attempt: h.attempt, Refresh: h.refresh}, nil
}

type hooks struct {
	tracer              trace.Tracer
	duration            metric.Float64Histogram
	attempts, refreshes metric.Int64Counter
}

// spanKey finds a call's own span. The current one could be the application's,
// since detection sends requests outside any call.
type spanKey struct{}

func (h *hooks) call(ctx context.Context, cloud imds.Cloud, op string) (context.Context, func(imds.CallResult)) {
	start := time.Now()
	ctx, span := h.tracer.Start(ctx, "cloudmeta "+op, trace.WithSpanKind(trace.SpanKindClient),
		trace.WithAttributes(cloudProvider(cloud), operation(op)))
	if span.IsRecording() {
		ctx = context.WithValue(ctx, spanKey{}, span)
	}
	return ctx, func(result imds.CallResult) {
		defer span.End()
		if !span.IsRecording() && !h.duration.Enabled(ctx) {
			return
		}
		attrs := describe(cloud, op, result.Err)
		switch {
		case result.Stale:
			attrs = append(attrs, attribute.String("cloudmeta.cache.result", "stale"))
		case result.Cached:
			attrs = append(attrs, attribute.String("cloudmeta.cache.result", "hit"))
		}
		span.SetAttributes(attrs...)
		if result.Err != nil && !errors.Is(result.Err, context.Canceled) {
			span.SetStatus(codes.Error, result.Err.Error())
		}
		h.duration.Record(ctx, time.Since(start).Seconds(), metric.WithAttributes(attrs...))
	}
}

func (h *hooks) attempt(ctx context.Context, a imds.Attempt) {
	span, traced := ctx.Value(spanKey{}).(trace.Span)
	if !traced && !h.attempts.Enabled(ctx) {
		return
	}
	attrs := describe(a.Cloud, a.Op, a.Err)
	if a.Status != 0 {
		attrs = append(attrs, attribute.Int("http.response.status_code", a.Status))
	}
	h.attempts.Add(ctx, 1, metric.WithAttributes(attrs...))
	if traced {
		span.AddEvent("cloudmeta.attempt", trace.WithAttributes(attrs...), trace.WithAttributes(
			attribute.String("http.request.method", a.Method),
			attribute.String("url.path", a.Path),
			attribute.Int("http.request.resend_count", a.Number-1),
			attribute.Float64("cloudmeta.attempt.duration", a.Duration.Seconds()),
		))
	}
}

func (h *hooks) refresh(ctx context.Context, r imds.Refresh) {
	h.refreshes.Add(ctx, 1, metric.WithAttributes(describe(r.Cloud, r.Op, r.Err)...))
}

func operation(op string) attribute.KeyValue { return attribute.String("cloudmeta.operation.name", op) }

// describe returns attributes that have few values each, and so suit a metric.
func describe(cloud imds.Cloud, op string, err error) []attribute.KeyValue {
	attrs := append(make([]attribute.KeyValue, 0, 4), cloudProvider(cloud), operation(op))
	switch kind := imds.ErrorKind(err); kind {
	case "":
	case "other":
		attrs = append(attrs, attribute.String("error.type", "_OTHER")) // as the conventions spell it
	default:
		attrs = append(attrs, attribute.String("error.type", kind))
	}
	return attrs
}
