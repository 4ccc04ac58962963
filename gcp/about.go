package gcp

import (
	"cmp"

	"github.com/cloudmeta/cloudmeta/imds"
)

func about() imds.About {
	return imds.About{
		Name:        "GCP",
		Aliases:     []string{"gce"},
		SamplePath:  "/computeMetadata/v1/instance/id",
		PrivateDirs: []string{"/service-accounts/"},
		Advice: map[string]imds.Advice{
			"no_identity": {
				Cause: "No service account is attached, or not the one that was named.",
				Fix:   "Attach one to the VM.",
			},
			"keys_hidden": {
				Err:     ErrHidden,
				Brief:   "hidden from this pod",
				Summary: "The VM's events and addresses are hidden, so no preemption notice can arrive here.",
				Cause:   "Likely this is a GKE pod with Workload Identity, which reaches GKE's metadata server instead of the VM's.",
				Fix:     "Run a pod that needs them with hostNetwork: true. One that needs only tokens is fine as it is.",
			},
		},
		OTelAttributes: otelAttributes,
	}
}

func otelAttributes(in imds.Instance) map[string]string {
	if in.Platform != "" {
		return serverlessAttributes(in)
	}
	attrs := map[string]string{"host.name": cmp.Or(in.Name, in.Hostname)}
	// Without a machine type, the server is GKE's or Cloud Run's and not a VM's.
	if in.Type != "" {
		attrs["cloud.platform"] = "gcp_compute_engine"
		attrs["gcp.gce.instance.name"] = in.Name
		attrs["gcp.gce.instance.hostname"] = in.Hostname
	}
	return attrs
}
