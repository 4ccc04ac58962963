package otelimds

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/attribute"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/imds"
)

// builtIn describes the built-in clouds, for the functions that are given a
// cloud's name but not its provider.
var builtIn = sync.OnceValue(func() map[imds.Cloud]imds.About {
	clouds := make(map[imds.Cloud]imds.About)
	for _, p := range cloudmeta.Providers() {
		clouds[p.Cloud] = p.About
	}
	return clouds
})

// Attributes returns an instance's resource attributes, as the semantic
// conventions name them, without the empty ones. It is for a program that has a
// client already: pass them to
// [go.opentelemetry.io/otel/sdk/resource.WithAttributes].
//
// An instance of a cloud that is not in [cloudmeta.Providers] gets only the
// attributes that all clouds have. [NewDetector] adds such a provider's own.
func Attributes(in imds.Instance) []attribute.KeyValue { return attributes(builtIn()[in.Cloud], in) }

func attributes(about imds.About, in imds.Instance) []attribute.KeyValue {
	values := map[string]string{
		"cloud.provider":          cmp.Or(about.OTelProvider, string(in.Cloud)),
		"cloud.account.id":        in.Account,
		"cloud.region":            in.Region,
		"cloud.availability_zone": in.Zone,
		"cloud.resource_id":       in.ResourceID,
		"host.id":                 in.ID,
		"host.name":               cmp.Or(in.Hostname, in.Name),
		"host.type":               in.Type,
	}
	if in.Platform != "" { // A task or an app is not a host.
		values["host.id"], values["host.name"], values["host.type"] = "", "", ""
	}
	if about.OTelAttributes != nil {
		maps.Copy(values, about.OTelAttributes(in))
	}
	var attrs []attribute.KeyValue
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if values[key] != "" {
			attrs = append(attrs, attribute.String(key, values[key]))
		}
	}
	return attrs
}

// cloudProvider returns the cloud.provider attribute of spans and metrics.
func cloudProvider(cloud imds.Cloud) attribute.KeyValue {
	return attribute.String("cloud.provider", cmp.Or(builtIn()[cloud].OTelProvider, string(cloud)))
}
