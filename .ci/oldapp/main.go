// Oldapp is an application on old versions of everything that cloudmeta requires.
package main

import (
	"log"

	"go.opentelemetry.io/otel/sdk/resource"
	semconv "go.opentelemetry.io/otel/semconv/v1.26.0"

	// These imports keep their modules in go.mod.
	_ "github.com/Azure/azure-sdk-for-go/sdk/azcore"
	_ "github.com/aws/aws-sdk-go-v2/aws"
	_ "github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	_ "github.com/aws/smithy-go"
	_ "github.com/cenkalti/backoff/v4"
	_ "github.com/google/go-cmp/cmp"
	_ "github.com/spf13/cobra"
	_ "github.com/stretchr/testify/assert"
	_ "go.opentelemetry.io/otel/metric"
	_ "go.opentelemetry.io/otel/sdk/metric"
	_ "go.opentelemetry.io/otel/trace"
	_ "go.yaml.in/yaml/v3"
	_ "golang.org/x/oauth2"
	_ "golang.org/x/sync/errgroup"
	_ "pgregory.net/rapid"
)

func main() {
	// This usual setup fails at run time if the SDK is raised to one with another schema.
	if _, err := resource.Merge(resource.Default(), resource.NewWithAttributes(semconv.SchemaURL)); err != nil {
		log.Fatal(err)
	}
}
