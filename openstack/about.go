package openstack

import "github.com/cloudmeta/cloudmeta/imds"

func about() imds.About {
	return imds.About{
		Name:       "OpenStack",
		SamplePath: "/openstack/latest/meta_data.json",
		Advice: map[string]imds.Advice{
			"connect_timeout": {
				Cause: "Likely a firewall or network policy drops the packets. A network with no router may have no metadata service.",
			},
			"silent": {
				Cause: "Likely Neutron's metadata agent or Nova is overloaded or down.",
			},
			"denied": {
				Cause: "Likely the metadata proxy and Nova disagree on their shared secret.",
			},
			"throttled": {
				Cause: "Likely another process is using up the limit, which the whole machine shares. " +
					"Neutron's default is 10 requests in 10 seconds, refused ones and earlier runs of this command included.",
			},
		},
		OTelAttributes: func(imds.Instance) map[string]string {
			return map[string]string{"cloud.platform": "openstack_nova"}
		},
	}
}
