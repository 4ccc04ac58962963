package imds

import (
	"net/netip"
	"strings"
	"time"
)

// A Cloud names a provider, in lower case.
type Cloud string

// The built-in clouds.
const (
	AWS       Cloud = "aws"
	Azure     Cloud = "azure"
	GCP       Cloud = "gcp"
	OpenStack Cloud = "openstack"
)

// ParseCloud reads a cloud's name as people type it: in any letter case, with
// spaces around it, or as "ec2" or "gce". It accepts unknown names, since
// anyone may add a cloud.
func ParseCloud(name string) Cloud {
	switch name = strings.ToLower(strings.TrimSpace(name)); name {
	case "ec2":
		return AWS
	case "gce":
		return GCP
	}
	return Cloud(name)
}

// Freshness says how current a cached value is.
type Freshness struct {
	// FetchedAt is when the value was read from its source.
	FetchedAt time.Time
	// Stale is set when the value was due for renewal and that did not work, so
	// that this is the best one known.
	Stale bool
	// RefreshErr says why the value is stale.
	RefreshErr error
}

// An Instance is a machine's identity, in its cloud's own terms. A field is
// empty where the cloud has no such thing.
type Instance struct {
	Cloud    Cloud
	ID       string
	Name     string
	Hostname string
	Type     string // instance type, VM size, machine type or flavor
	Image    string
	Account  string // account, subscription or project ID
	Region   string
	Zone     string // on Azure, a bare number
	Spot     bool   // the cloud may take the machine back

	// Platform names the container or serverless platform, such as "Fargate", where
	// this describes a task or an app and not a machine. Otherwise it is empty.
	Platform string

	ZoneID        string // AWS: names the same zone in every account
	ResourceID    string // Azure; on Fargate, the task's ARN
	ResourceGroup string // Azure
	ScaleSet      string // Azure
	FaultDomain   string // Azure: a number from "0", shared by machines that can fail together

	Kubernetes KubernetesNode
	Freshness
}

// A KubernetesNode is a machine's identity as its cloud's Kubernetes provider
// writes it on the Node.
type KubernetesNode struct {
	ProviderID string // spec.providerID
	Region     string // topology.kubernetes.io/region
	Zone       string // topology.kubernetes.io/zone
}

// A Network holds a machine's addresses.
type Network struct {
	// Addresses has interfaces in the cloud's order, and each one's addresses as
	// the cloud lists them, private before public.
	Addresses []Address
	// Kubernetes is the Node's status.addresses, as the cloud's Kubernetes
	// provider writes it. It is nil when the read failed part of the way.
	Kubernetes []NodeAddress
	Freshness
}

// An Address is one IP address of a machine.
type Address struct {
	IP netip.Addr
	// Public is set for an address that the cloud maps to the interface from
	// outside. One that is configured on the interface itself is not Public,
	// even if it is globally routable, as IPv6 addresses often are.
	Public bool
	// Primary marks the first address of each family on an interface, among
	// those that are not Public.
	Primary bool
	// Interface is the interface's position in the cloud's order, from 0.
	Interface int
	// MAC is in lower case with colons, or empty if unknown.
	MAC string
}

// A NodeAddress is one entry of a Kubernetes Node's status.addresses.
type NodeAddress struct {
	Type    NodeAddressType
	Address string
}

// A NodeAddressType has the values of the Kubernetes type of that name.
type NodeAddressType string

// The types of [NodeAddress].
const (
	NodeHostname    NodeAddressType = "Hostname"
	NodeInternalIP  NodeAddressType = "InternalIP"
	NodeExternalIP  NodeAddressType = "ExternalIP"
	NodeInternalDNS NodeAddressType = "InternalDNS"
	NodeExternalDNS NodeAddressType = "ExternalDNS"
)

// Tags are the keys and values that a machine's owner has put on it.
type Tags struct {
	Values map[string]string
	Freshness
}

// AttestOptions choose a signed identity. An option that the cloud cannot
// honour is [ErrInvalid], since a verifier may depend on it.
type AttestOptions struct {
	// Audience is whom the token is for. GCP requires it.
	Audience string
	// Nonce is up to 32 letters and digits for Azure to sign.
	Nonce string
	// Format chooses among a cloud's formats. The default is the first that
	// [Attestation.Format] lists.
	Format string
	// ServiceAccount chooses, by its email address, the GCP service account that the
	// token is issued to. The default is the machine's default account.
	ServiceAccount string
}

// An Attestation is a machine's identity, signed by its cloud. It is not
// verified here: that is for the party that relies on it.
type Attestation struct {
	// Format is "signature", "pkcs7" or "rsa2048" on AWS, "pkcs7" on Azure and
	// "jwt" on GCP.
	Format string
	// Document holds the exact bytes that were signed, on AWS. Elsewhere the
	// Signature contains them.
	Document []byte
	// Signature is as the service wrote it: base64, or a compact JWT. Whoever
	// holds it can pose as the machine.
	Signature Secret
}
