// Opentelemetry instruments a client, reads the instance and the first update of a
// watch, and prints the resource, spans and metrics.
//
// It keeps them in memory so as to need no collector. A real program gives the
// same providers an OTLP or Prometheus exporter.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/otelimds"
)

func main() {
	if err := run(context.Background(), os.Stdout, imds.Options{}); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, opts imds.Options) error {
	res, err := resource.New(ctx, resource.WithTelemetrySDK(),
		resource.WithDetectors(otelimds.NewDetector(cloudmeta.Providers(), &opts)))
	if err != nil && !errors.Is(err, resource.ErrPartialResource) {
		return err
	}
	spans, reader := tracetest.NewInMemoryExporter(), sdkmetric.NewManualReader()
	telemetry := &otelimds.Options{
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithResource(res), sdktrace.WithSyncer(spans)),
		MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithResource(res), sdkmetric.WithReader(reader)),
	}

	// NewTrace comes before the client is made, and Observe comes after.
	if opts.Trace, err = otelimds.NewTrace(telemetry); err != nil {
		return err
	}
	client, err := cloudmeta.Detect(ctx, &opts)
	if err != nil {
		return err
	}
	defer client.Close()
	registration, err := otelimds.Observe(client, telemetry)
	if err != nil {
		return err
	}
	defer func() { _ = registration.Unregister() }()

	if _, err := client.Instance(ctx); err != nil {
		return err
	}
	// Feeds are reported only while they are watched, so collect inside the loop.
	var metrics metricdata.ResourceMetrics
	for _, err := range client.Watch(ctx, nil) {
		if err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
		if err := reader.Collect(ctx, &metrics); err != nil {
			return err
		}
		break
	}
	report(out, spans.GetSpans(), metrics)
	return nil
}

func report(out io.Writer, spans tracetest.SpanStubs, metrics metricdata.ResourceMetrics) {
	fmt.Fprintln(out, "resource:", metrics.Resource.Encoded(attribute.DefaultEncoder()))
	for _, span := range spans {
		fmt.Fprintf(out, "span: %s, %d attempts\n", span.Name, len(span.Events))
	}
	for _, scope := range metrics.ScopeMetrics {
		for _, m := range scope.Metrics {
			fmt.Fprintf(out, "metric: %s [%s]\n", m.Name, m.Unit)
		}
	}
}
