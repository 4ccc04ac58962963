package otelimds

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel/sdk/resource"

	"github.com/cloudmeta/cloudmeta/imds"
)

// NewDetector returns a detector that finds the cloud as [imds.Detect] does, and
// gives the [Attributes] of its instance. Candidates is usually
// cloudmeta.Providers(). The resource has no schema URL, so it merges with any.
//
// Where no cloud is found, or the service is disabled, the resource is empty and
// the error nil. Where the cloud is known and its service fails, the resource has
// only cloud.provider, and the error matches both [resource.ErrPartialResource]
// and the cause, such as [imds.ErrUnavailable]. A provider that has no Instance
// gives only cloud.provider, and no error.
func NewDetector(candidates []imds.Provider, opts *imds.Options) resource.Detector {
	d := &detector{candidates: slices.Clone(candidates)}
	if opts != nil {
		d.opts = *opts
	}
	return d
}

type detector struct {
	candidates []imds.Provider
	opts       imds.Options
}

func (d *detector) Detect(ctx context.Context) (*resource.Resource, error) {
	client, err := imds.Detect(ctx, d.candidates, &d.opts)
	if err != nil {
		// Probes that the caller cut short prove nothing.
		if errors.Is(err, imds.ErrDisabled) || errors.Is(err, imds.ErrNotDetected) && ctx.Err() == nil {
			err = nil
		}
		return resource.Empty(), err
	}
	defer client.Close()
	provider := d.candidates[slices.IndexFunc(d.candidates, func(p imds.Provider) bool { return p.Cloud == client.Cloud() })]
	about := provider.About
	if about.OTelProvider == "" && about.OTelAttributes == nil {
		about = builtIn()[provider.Cloud] // it may be a user's own provider for a built-in cloud
	}
	cloudOnly := resource.NewSchemaless(attributes(imds.About{OTelProvider: about.OTelProvider}, imds.Instance{Cloud: provider.Cloud})...)
	if provider.Instance == nil && provider.Local.Instance == nil {
		return cloudOnly, nil
	}
	instance, err := client.Instance(ctx)
	if err != nil {
		return cloudOnly, fmt.Errorf("%w: %w", resource.ErrPartialResource, err)
	}
	return resource.NewSchemaless(attributes(about, instance)...), nil
}
