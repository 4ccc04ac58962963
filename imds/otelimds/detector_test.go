package otelimds_test

import (
	"context"
	"errors"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/resource"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/imds/otelimds"
)

// detectorFor gives the machine these files, and no others.
func detectorFor(t *testing.T, server *imdstest.Server, files fstest.MapFS) resource.Detector {
	t.Cleanup(func() { server.Close() })
	return otelimds.NewDetector(cloudmeta.Providers(), &imds.Options{Transport: server, Host: files})
}

func TestDetectorAttributes(t *testing.T) {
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
		"aws": {imdstest.NewAWS, func(m imdstest.Machine) attrs {
			return attrs{
				semconv.CloudProviderAWS, semconv.CloudPlatformAWSEC2, semconv.CloudRegion(m.Region),
				semconv.HostName(m.Hostname), semconv.HostType(m.Type), semconv.HostImageID(m.Image),
			}
		}},
		"azure": {imdstest.NewAzure, func(m imdstest.Machine) attrs {
			return attrs{
				semconv.CloudProviderAzure, semconv.CloudPlatformAzureVM, semconv.CloudRegion(m.Region),
				semconv.HostName(m.Hostname), semconv.HostType(m.Type), semconv.AzureResourceGroupName("demo-rg"),
				semconv.CloudResourceID("/subscriptions/" + m.Account + "/resourceGroups/demo-rg/providers/Microsoft.Compute/virtualMachineScaleSets/web/virtualMachines/37"),
				attribute.String("azure.vm.name", m.Name), attribute.String("azure.vm.size", m.Type), attribute.String("azure.vm.scaleset.name", "web"),
			}
		}},
		"gcp": {imdstest.NewGCP, func(m imdstest.Machine) attrs {
			return attrs{
				semconv.CloudProviderGCP, semconv.CloudPlatformGCPComputeEngine, semconv.CloudRegion(m.Region),
				semconv.HostName(m.Name), semconv.HostType(m.Type), semconv.GCPGCEInstanceName(m.Name), semconv.GCPGCEInstanceHostname(m.Hostname),
			}
		}},
		"gke pod": {gke, func(m imdstest.Machine) attrs {
			return attrs{semconv.CloudProviderGCP, semconv.CloudRegion(m.Region), semconv.HostName(m.Hostname)}
		}},
		"openstack": {imdstest.NewOpenStack, func(m imdstest.Machine) attrs {
			return attrs{
				semconv.CloudProviderKey.String("openstack"), semconv.CloudPlatformKey.String("openstack_nova"),
				semconv.HostName(m.Hostname), semconv.HostType(m.Type),
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := tt.server()
				got, err := detectorFor(t, server, fstest.MapFS{}).Detect(t.Context())
				if err != nil {
					t.Fatal(err)
				}
				m := server.Machine()
				want := append(tt.want(m), semconv.CloudAccountID(m.Account), semconv.CloudAvailabilityZone(m.Zone), semconv.HostID(m.ID))
				if diff := cmp.Diff(encode(want...), encode(got.Attributes()...)); diff != "" {
					t.Errorf("(-want +got):\n%s", diff)
				}
			})
		})
	}
}

func TestDetectorMergesWithAnySchema(t *testing.T) {
	const schema = "https://opentelemetry.io/schemas/1.4.0"
	got, err := resource.New(t.Context(), resource.WithSchemaURL(schema), resource.WithDetectors(detectorFor(t, imdstest.NewGCP(), fstest.MapFS{})))
	if err != nil || got.SchemaURL() != schema || !got.Set().HasValue(semconv.HostIDKey) {
		t.Errorf("got %v under %q, %v", got, got.SchemaURL(), err)
	}
}

func TestDetectorTellsNoCloudFromNoAnswer(t *testing.T) {
	ec2 := fstest.MapFS{"sys/class/dmi/id/sys_vendor": {Data: []byte("Amazon EC2\n")}}
	for name, tt := range map[string]struct {
		files    fstest.MapFS
		variable string
		budget   time.Duration
		want     string
		errs     []error
	}{
		"not a cloud":   {fstest.MapFS{}, "", time.Minute, "", nil},
		"disabled":      {ec2, "none", time.Minute, "", nil},
		"unavailable":   {ec2, "", time.Minute, "cloud.provider=aws", []error{resource.ErrPartialResource, imds.ErrUnavailable}},
		"cut short":     {fstest.MapFS{}, "", time.Millisecond, "", []error{context.DeadlineExceeded}},
		"misconfigured": {ec2, "nimbus", time.Minute, "", []error{imds.ErrInvalid}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("CLOUDMETA_PROVIDER", tt.variable)
			synctest.Test(t, func(t *testing.T) {
				server := imdstest.NewAWS()
				server.Inject(imdstest.Fault{Effect: imdstest.Blackhole()})
				ctx, cancel := context.WithTimeout(t.Context(), tt.budget)
				defer cancel()
				got, err := resource.New(ctx, resource.WithDetectors(detectorFor(t, server, tt.files)))
				if got.String() != tt.want || (err == nil) != (tt.errs == nil) {
					t.Errorf("got %q, %v; want %q, %v", got, err, tt.want, tt.errs)
				}
				for _, want := range tt.errs {
					if !errors.Is(err, want) {
						t.Errorf("%v does not match %v", err, want)
					}
				}
			})
		})
	}
}
