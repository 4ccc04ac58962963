package otelimds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel/attribute"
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
// and the cause, such as [imds.ErrUnavailable].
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
	instance, err := client.Instance(ctx)
	if err != nil {
		return resource.NewSchemaless(cloudProvider(client.Cloud())), fmt.Errorf("%w: %w", resource.ErrPartialResource, err)
	}
	return resource.NewSchemaless(Attributes(instance)...), nil
}

// Attributes returns an instance's resource attributes, as the semantic
// conventions name them, without the empty ones. It is for a program that has a
// client already: pass them to [resource.WithAttributes].
func Attributes(in imds.Instance) []attribute.KeyValue {
	var attrs []attribute.KeyValue
	add := func(key, value string) {
		if value != "" {
			attrs = append(attrs, attribute.String(key, value))
		}
	}
	hostName := cmp.Or(in.Hostname, in.Name)
	switch in.Cloud {
	case imds.AWS:
		add("cloud.platform", "aws_ec2")
		add("host.image.id", in.Image)
	case imds.Azure:
		add("cloud.platform", "azure.vm")
		add("azure.vm.name", in.Name)
		add("azure.vm.size", in.Type)
		add("azure.vm.scaleset.name", in.ScaleSet)
		add("azure.resource_group.name", in.ResourceGroup)
	case imds.GCP:
		hostName = cmp.Or(in.Name, in.Hostname)
		// Without a machine type, the server is GKE's or Cloud Run's and not a VM's.
		if in.Type != "" {
			add("cloud.platform", "gcp_compute_engine")
			add("gcp.gce.instance.name", in.Name)
			add("gcp.gce.instance.hostname", in.Hostname)
		}
	case imds.OpenStack:
		add("cloud.platform", "openstack_nova")
	}
	add("cloud.provider", string(in.Cloud))
	add("cloud.account.id", in.Account)
	add("cloud.region", in.Region)
	add("cloud.availability_zone", in.Zone)
	add("cloud.resource_id", in.ResourceID)
	add("host.id", in.ID)
	add("host.name", hostName)
	add("host.type", in.Type)
	return attrs
}
