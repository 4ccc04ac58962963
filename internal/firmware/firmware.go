// Package firmware reads the strings by which a machine's firmware describes it.
package firmware

import (
	"io"
	"io/fs"
	"strings"
)

// maxLength is far longer than any cloud's strings. A host need not be the kernel's sysfs.
const maxLength = 256

// Strings has the fields of imds.DMI. One that cannot be read is empty.
type Strings struct {
	SysVendor       string
	ProductName     string
	ProductVersion  string
	BIOSVersion     string
	ChassisAssetTag string
	HypervisorUUID  string
}

// Read returns the strings of the machine whose root directory is host, which is laid
// out as on Linux. A nil host is this machine.
func Read(host fs.FS) Strings {
	if host == nil {
		return local()
	}
	return fromSysfs(host)
}

// fromSysfs reads only the files that any user may.
func fromSysfs(root fs.FS) Strings {
	read := func(name string) string {
		f, err := root.Open(name)
		if err != nil {
			return ""
		}
		defer f.Close()
		text, err := io.ReadAll(io.LimitReader(f, maxLength))
		if err != nil {
			return ""
		}
		return strings.TrimSpace(string(text))
	}
	const dir = "sys/class/dmi/id/"
	s := Strings{
		SysVendor:       read(dir + "sys_vendor"),
		ProductName:     read(dir + "product_name"),
		ProductVersion:  read(dir + "product_version"),
		BIOSVersion:     read(dir + "bios_version"),
		ChassisAssetTag: read(dir + "chassis_asset_tag"),
	}
	if s.SysVendor == "" || s.SysVendor == "Xen" {
		s.HypervisorUUID = read("sys/hypervisor/uuid")
	}
	return s
}
