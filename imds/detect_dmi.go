package imds

import (
	"io"
	"io/fs"
	"os"
	"strings"
)

// DMI holds the firmware's description of a machine, as far as Linux shows it to
// any user. A field that cannot be read is empty.
type DMI struct {
	SysVendor       string
	ProductName     string
	ProductVersion  string
	BIOSVersion     string
	ChassisAssetTag string
	HypervisorUUID  string // Xen only
}

func readDMI(root fs.FS) DMI {
	if root == nil {
		root = os.DirFS("/")
	}
	read := func(name string) string {
		f, err := root.Open(name)
		if err != nil {
			return ""
		}
		defer f.Close()
		text, err := io.ReadAll(io.LimitReader(f, 256))
		if err != nil {
			return ""
		}
		return strings.TrimSpace(string(text))
	}
	const dir = "sys/class/dmi/id/"
	d := DMI{
		SysVendor:       read(dir + "sys_vendor"),
		ProductName:     read(dir + "product_name"),
		ProductVersion:  read(dir + "product_version"),
		BIOSVersion:     read(dir + "bios_version"),
		ChassisAssetTag: read(dir + "chassis_asset_tag"),
	}
	if d.SysVendor == "" || d.SysVendor == "Xen" {
		d.HypervisorUUID = read("sys/hypervisor/uuid")
	}
	return d
}

func (d DMI) matches(p Provider) bool { return p.Recognize != nil && p.Recognize(d) }

// otherCloud names the cloud when no candidate has recognized it. Several of these
// imitate EC2 well enough to pass for a machine that is never interrupted. Those that
// have a provider are here too, since a program's candidates may leave it out.
func (d DMI) otherCloud() string {
	switch d.SysVendor {
	case "DigitalOcean", "Hetzner", "Linode", "Akamai", "Scaleway", "Vultr", "Tencent Cloud", "e24cloud", "Tilaa", "3DS Outscale":
		return d.SysVendor
	}
	switch {
	case d.ProductName == "Alibaba Cloud ECS":
		return "Alibaba Cloud"
	case d.ChassisAssetTag == "OracleCloud.com":
		return "Oracle Cloud"
	case d.ChassisAssetTag == "ibmcloud":
		return "IBM Cloud"
	case strings.HasSuffix(d.ChassisAssetTag, ".zstack.io"):
		return "ZStack"
	}
	return ""
}
