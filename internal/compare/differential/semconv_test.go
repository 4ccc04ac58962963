package differential

import (
	"testing"
	"testing/fstest"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/imds/otelimds"
)

func TestDetectorFollowsTheNewestSemanticConventions(t *testing.T) {
	gke := func() *imdstest.Server {
		server := imdstest.NewGCP()
		server.Update(func(m *imdstest.Machine) { m.GCP.WorkloadIdentity = true })
		return server
	}
	type attrs = []attribute.KeyValue
	for name, tt := range map[string]struct {
		server func() *imdstest.Server
		want   func(imdstest.Machine) attrs // besides the account, zone and ID
	}{
		"aws": {server: imdstest.NewAWS, want: func(m imdstest.Machine) attrs {
			return attrs{
				semconv.CloudProviderAWS, semconv.CloudPlatformAWSEC2, semconv.CloudRegion(m.Region),
				semconv.HostName(m.Hostname), semconv.HostType(m.Type), semconv.HostImageID(m.Image),
			}
		}},
		"azure": {server: imdstest.NewAzure, want: func(m imdstest.Machine) attrs {
			return attrs{
				semconv.CloudProviderAzure, semconv.CloudPlatformAzureVM, semconv.CloudRegion(m.Region),
				semconv.HostName(m.Hostname), semconv.HostType(m.Type), semconv.AzureResourceGroupName("demo-rg"),
				semconv.CloudResourceID("/subscriptions/" + m.Account + "/resourceGroups/demo-rg/providers/Microsoft.Compute/virtualMachineScaleSets/web/virtualMachines/37"),
				attribute.String("azure.vm.name", m.Name), attribute.String("azure.vm.size", m.Type), attribute.String("azure.vm.scaleset.name", "web"),
			}
		}},
		"gcp": {server: imdstest.NewGCP, want: func(m imdstest.Machine) attrs {
			return attrs{
				semconv.CloudProviderGCP, semconv.CloudPlatformGCPComputeEngine, semconv.CloudRegion(m.Region),
				semconv.HostName(m.Name), semconv.HostType(m.Type), semconv.GCPGCEInstanceName(m.Name), semconv.GCPGCEInstanceHostname(m.Hostname),
			}
		}},
		"gke pod": {server: gke, want: func(m imdstest.Machine) attrs {
			return attrs{semconv.CloudProviderGCP, semconv.CloudRegion(m.Region), semconv.HostName(m.Hostname)}
		}},
		"openstack": {server: imdstest.NewOpenStack, want: func(m imdstest.Machine) attrs {
			return attrs{
				semconv.CloudProviderKey.String("openstack"), semconv.CloudPlatformKey.String("openstack_nova"),
				semconv.HostName(m.Hostname), semconv.HostType(m.Type),
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := tt.server()
				defer server.Close()
				detector := otelimds.NewDetector(cloudmeta.Providers(), &imds.Options{Endpoint: "127.0.0.1:1", Transport: server, Host: fstest.MapFS{}})
				got, err := detector.Detect(t.Context())
				require.NoError(t, err)

				m := server.Machine()
				want := append(tt.want(m), semconv.CloudAccountID(m.Account), semconv.CloudAvailabilityZone(m.Zone), semconv.HostID(m.ID))
				assert.ElementsMatch(t, want, got.Attributes())
			})
		})
	}
}
