package otelimds_test

import (
	"context"
	"fmt"
	"log"

	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/imds/otelimds"
)

func ExampleNewTrace() {
	// With nil options, telemetry goes to the global providers.
	spans := tracetest.NewInMemoryExporter()
	hooks, err := otelimds.NewTrace(&otelimds.Options{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSyncer(spans))})
	if err != nil {
		log.Fatal(err)
	}
	// On EC2, leave out the emulator.
	client, err := imds.New(aws.Provider(nil), &imds.Options{Trace: hooks, Transport: imdstest.NewAWS()})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	if _, err := client.Get(context.Background(), "/latest/meta-data/ami-id"); err != nil {
		fmt.Println(err)
	}
	for _, span := range spans.GetSpans() {
		fmt.Println(span.Name)
	}
	// Output: cloudmeta get
}

func ExampleNewDetector() {
	// On a cloud, pass nil options in place of the emulator.
	opts := &imds.Options{Endpoint: "emulator.invalid", Transport: imdstest.NewAzure()}
	res, err := resource.New(context.Background(),
		resource.WithTelemetrySDK(),
		resource.WithDetectors(otelimds.NewDetector(cloudmeta.Providers(), opts)))
	if err != nil {
		log.Print(err) // res still has what was found
	}
	platform, _ := res.Set().Value("cloud.platform")
	fmt.Println(platform.AsString())
	// Output: azure.vm
}
