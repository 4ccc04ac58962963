package otelimds

import (
	"context"
	"errors"
	"fmt"
	"sync"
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
	h, meter := &hooks{tracer: opts.tracer(), series: make(map[attemptSeries][]metric.AddOption)}, opts.meter()
	var errs [3]error
	h.duration, errs[0] = meter.Float64Histogram("cloudmeta.call.duration", metric.WithUnit("s"),
		metric.WithDescription("Duration of calls to the metadata client, retries included."),
		// The buckets range from a cache hit to a first read of events, which can take minutes.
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

	mu     sync.Mutex
	series map[attemptSeries][]metric.AddOption // filled by attemptOptions
}

// enabled reports whether an instrument may record anything. Old versions of
// OpenTelemetry have no Enabled method, so their instruments count as enabled.
func enabled(ctx context.Context, instrument any) bool {
	i, ok := instrument.(interface{ Enabled(context.Context) bool })
	return !ok || i.Enabled(ctx)
}

// spanKey is the context key of a call's own span. The context's current span will
// not do: for detection's requests, which are outside any call, it is the
// application's.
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
		if !span.IsRecording() && !enabled(ctx, h.duration) {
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
	if !traced && !enabled(ctx, h.attempts) {
		return
	}
	h.attempts.Add(ctx, 1, h.attemptOptions(a)...)
	if traced {
		span.AddEvent("cloudmeta.attempt", trace.WithAttributes(describeAttempt(a)...), trace.WithAttributes(
			attribute.String("http.request.method", a.Method),
			attribute.String("url.path", a.Path),
			attribute.Int("http.request.resend_count", a.Number-1),
			attribute.Float64("cloudmeta.attempt.duration", a.Duration.Seconds()),
		))
	}
}

// An attemptSeries identifies one series of the cloudmeta.attempts metric.
type attemptSeries struct {
	cloud         imds.Cloud
	op, errorKind string
	status        int
}

// attemptOptions returns the attributes to count a request under. They are built
// once for each series, so that counting a poll allocates nothing even where
// OpenTelemetry is too old to say that the counter is unused.
func (h *hooks) attemptOptions(a imds.Attempt) []metric.AddOption {
	key := attemptSeries{cloud: a.Cloud, op: a.Op, errorKind: imds.ErrorKind(a.Err), status: a.Status}
	h.mu.Lock()
	defer h.mu.Unlock()
	options, ok := h.series[key]
	if !ok {
		options = []metric.AddOption{metric.WithAttributes(describeAttempt(a)...)}
		h.series[key] = options
	}
	return options
}

func describeAttempt(a imds.Attempt) []attribute.KeyValue {
	attrs := describe(a.Cloud, a.Op, a.Err)
	if a.Status != 0 {
		attrs = append(attrs, attribute.Int("http.response.status_code", a.Status))
	}
	return attrs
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
