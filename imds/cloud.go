package imds

import (
	"strings"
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
