package otelimds_test

import (
	"context"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/imds/otelimds"
)

// A rig is an instrumented AWS client, with the real SDK behind it.
type rig struct {
	*testing.T
	server *imdstest.Server
	client *imds.Client
	opts   *otelimds.Options
	hooks  *imds.Trace
	spans  *tracetest.InMemoryExporter
	reader *sdkmetric.ManualReader
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, server: imdstest.NewAWS(), spans: tracetest.NewInMemoryExporter(), reader: sdkmetric.NewManualReader()}
	r.opts = &otelimds.Options{
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSyncer(r.spans)),
		MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader)),
	}
	r.hooks = must(otelimds.NewTrace(r.opts))
	r.client = must(imds.New(aws.Provider(nil), &imds.Options{Endpoint: "127.0.0.1:1", Transport: r.server, Trace: r.hooks}))
	t.Cleanup(func() {
		r.client.Close()
		r.server.Close()
	})
	return r
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// watch follows the feeds until the test ends.
func (r *rig) watch(ctx context.Context, feeds ...string) {
	go func() {
		for _, err := range r.client.Watch(ctx, &imds.WatchOptions{Feeds: feeds}) {
			if err != nil && ctx.Err() == nil {
				r.Error(err)
			}
		}
	}()
}

func (r *rig) collect() (all []metricdata.Metrics) {
	var data metricdata.ResourceMetrics
	if err := r.reader.Collect(r.Context(), &data); err != nil {
		r.Fatal(err)
	}
	for _, scope := range data.ScopeMetrics {
		all = append(all, scope.Metrics...)
	}
	return all
}

func encode(attrs ...attribute.KeyValue) string {
	set := attribute.NewSet(attrs...)
	return set.Encoded(attribute.DefaultEncoder())
}

// series returns a metric's values by their attributes; for a histogram, its counts.
func (r *rig) series(name string) map[string]float64 {
	values := make(map[string]float64)
	for _, m := range r.collect() {
		if m.Name != name {
			continue
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				values[encode(p.Attributes.ToSlice()...)] = float64(p.Value)
			}
		case metricdata.Gauge[float64]:
			for _, p := range data.DataPoints {
				values[encode(p.Attributes.ToSlice()...)] = p.Value
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				values[encode(p.Attributes.ToSlice()...)] = float64(p.Count)
			}
		}
	}
	return values
}

func (r *rig) wantSeries(name string, want map[string]float64) {
	r.Helper()
	if diff := cmp.Diff(want, r.series(name), cmpopts.EquateEmpty()); diff != "" {
		r.Errorf("%s (-want +got):\n%s", name, diff)
	}
}
