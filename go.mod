module github.com/cloudmeta/cloudmeta

go 1.25.0

// These are the oldest versions that work, on purpose. Go raises a user's version
// of every module listed here, whichever of our packages they import, and that can
// break their program. Do not upgrade them: internal/compare tests the newest.
require (
	github.com/Azure/azure-sdk-for-go/sdk/azcore v1.18.0
	github.com/aws/aws-sdk-go-v2 v1.30.3
	github.com/aws/aws-sdk-go-v2/feature/ec2/imds v1.16.11
	github.com/aws/smithy-go v1.20.3
	github.com/cenkalti/backoff/v4 v4.3.0
	github.com/google/go-cmp v0.6.0
	github.com/spf13/cobra v1.8.0
	github.com/stretchr/testify v1.10.0
	go.opentelemetry.io/otel v1.28.0
	go.opentelemetry.io/otel/metric v1.28.0
	go.opentelemetry.io/otel/sdk v1.28.0
	go.opentelemetry.io/otel/sdk/metric v1.28.0
	go.opentelemetry.io/otel/trace v1.28.0
	go.yaml.in/yaml/v3 v3.0.2
	golang.org/x/oauth2 v0.21.0
	golang.org/x/sync v0.12.0
	golang.org/x/sys v0.31.0
	pgregory.net/rapid v1.2.0
)

require (
	github.com/Azure/azure-sdk-for-go/sdk/internal v1.11.0 // indirect
	github.com/davecgh/go-spew v1.1.1 // indirect
	github.com/go-logr/logr v1.4.2 // indirect
	github.com/go-logr/stdr v1.2.2 // indirect
	github.com/google/uuid v1.6.0 // indirect
	github.com/inconshreveable/mousetrap v1.1.0 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	github.com/spf13/pflag v1.0.5 // indirect
	golang.org/x/net v0.38.0 // indirect
	golang.org/x/text v0.23.0 // indirect
	gopkg.in/yaml.v3 v3.0.1 // indirect
)
