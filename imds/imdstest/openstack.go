package imdstest

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"
)

// NewOpenStack returns the Nova service of an instance with a static address and
// a floating one. OpenStack has no credentials and no events.
func NewOpenStack() *Server {
	m := sampleMachine("fa:16:3e:00:00:01", "10.0.0.15", "203.0.113.15")
	m.ID = "0b5e7c1a-3f42-4d6e-9a10-000000000001"
	m.Name, m.Hostname = "web-1", "web-1.novalocal"
	m.Type = "m1.small"
	m.Account = "5f1d2c3b4a5946879abcdef012345678"
	m.Zone = "zone-a"
	return newServer(&openStack{}, m)
}

const (
	neutronRequests = 10
	neutronSpan     = 10 * time.Second
)

// Both lists of versions are in alphabetical order, which puts "latest" last.
var (
	novaVersions = []string{
		"2012-08-10", "2013-04-04", "2013-10-17", "2015-10-15", "2016-06-30",
		"2016-10-06", "2017-02-22", "2018-08-27", "2020-10-14", "latest",
	}
	novaEC2Versions = []string{
		"1.0", "2007-01-19", "2007-03-01", "2007-08-29", "2007-10-10",
		"2007-12-15", "2008-02-01", "2008-09-01", "2009-04-04", "latest",
	}
)

type openStack struct {
	recent window
	ec2    cached[files]
}

func (o *openStack) admit(c *call) bool {
	if !c.server.machine.OpenStack.RateLimited {
		return true
	}
	full := o.recent.full(c.Time, neutronRequests, neutronSpan)
	o.recent.add(c.Time, neutronRequests)
	return !full
}

func (*openStack) answer(c *call, status int, body string) reply {
	kind := "text/plain; charset=UTF-8"
	switch path.Base(c.Path) {
	case "meta_data.json", "vendor_data.json", "vendor_data2.json":
		kind = "application/json"
	case "password":
		kind = "text/html; charset=UTF-8"
	}
	return reply{status: status, header: http.Header{"Content-Type": {kind}}, body: body}
}

func (*openStack) failure(_ *call, status int) reply {
	why := http.StatusText(status) + "."
	switch status {
	case http.StatusForbidden:
		why = "Invalid proxy request signature."
	case http.StatusNotFound:
		why = "The resource could not be found."
	case http.StatusInternalServerError:
		why = "An unknown error has occurred. Please try your request again."
	}
	const page = "<html>\n <head>\n  <title>%[1]d %[2]s</title>\n </head>\n <body>\n  <h1>%[1]d %[2]s</h1>\n  %[3]s<br /><br />\n\n\n\n </body>\n</html>"
	return reply{
		status: status,
		header: http.Header{"Content-Type": {"text/html; charset=UTF-8"}},
		body:   fmt.Sprintf(page, status, http.StatusText(status), why),
	}
}

// serve ignores the method, as Nova does.
func (o *openStack) serve(c *call) (reply, error) {
	body, ok := o.read(c.server, path.Clean(c.Path))
	if !ok {
		return o.failure(c, http.StatusNotFound), nil
	}
	return o.answer(c, http.StatusOK, body), nil
}

func (o *openStack) read(s *Server, p string) (string, bool) {
	switch p {
	case "/", "/ec2":
		return strings.Join(novaEC2Versions, "\n"), true
	case "/openstack":
		return strings.Join(novaVersions, "\n"), true
	}
	if rest, ok := strings.CutPrefix(p, "/openstack/"); ok {
		version, name, _ := strings.Cut(rest, "/")
		if !slices.Contains(novaVersions, version) {
			return "", false
		}
		return novaFile(&s.machine, version, name)
	}
	version, name, _ := strings.Cut(strings.TrimPrefix(p[1:], "ec2/"), "/")
	if !slices.Contains(novaEC2Versions, version) {
		return "", false
	}
	return o.ec2.get(s, novaEC2).read("/" + name)
}

func novaFile(m *Machine, version, name string) (string, bool) {
	names := []string{"meta_data.json"}
	if len(m.UserData) > 0 {
		names = append(names, "user_data")
	}
	for _, later := range [][2]string{
		{"password", "2013-04-04"},
		{"vendor_data.json", "2013-10-17"},
		{"network_data.json", "2015-10-15"},
		{"vendor_data2.json", "2016-10-06"},
	} {
		if version >= later[1] {
			names = append(names, later[0])
		}
	}
	listed := slices.Contains(names, name)
	switch name {
	case "":
		return strings.Join(names, "\n"), true
	case "meta_data.json":
		return toJSON(novaMetaData(m, version)), true
	case "network_data.json": // served even where it is not listed
		return toJSON(novaNetworkData(m)), true
	case "user_data":
		return string(m.UserData), listed
	case "vendor_data.json":
		return "{}", listed
	case "vendor_data2.json":
		return `{"static": {}}`, listed
	}
	return "", listed
}

func novaMetaData(m *Machine, version string) object {
	doc := object{"uuid": m.ID, "name": m.Name, "hostname": m.Hostname, "launch_index": 0, "availability_zone": nil}
	if m.Zone != "" {
		doc["availability_zone"] = m.Zone
	}
	if len(m.Tags) > 0 {
		doc["meta"] = m.Tags
	}
	if len(m.SSHKeys) > 0 {
		byName, list := object{}, []object{}
		for i, key := range m.SSHKeys {
			name := keyName(key)
			if byName[name] != nil {
				name = fmt.Sprint(name, "-", i)
			}
			byName[name] = key + "\n"
			list = append(list, object{"name": name, "type": "ssh", "data": key + "\n"})
		}
		doc["public_keys"], doc["keys"] = byName, list
	}
	if version >= "2013-04-04" {
		seed := make([]byte, 512)
		rand.Read(seed)
		doc["random_seed"] = base64.StdEncoding.EncodeToString(seed)
	}
	if version >= "2015-10-15" {
		doc["project_id"] = m.Account
	}
	if version >= "2016-06-30" {
		doc["devices"] = []any{}
	}
	if version >= "2020-10-14" {
		doc["dedicated_cpus"] = []any{}
	}
	return doc
}

// novaNetworkData shows one address of each family on a port, and no floating one.
func novaNetworkData(m *Machine) object {
	if len(m.Interfaces) == 0 {
		return object{}
	}
	links, networks := []object{}, []object{}
	for i, nic := range m.Interfaces {
		port := fmt.Sprintf("7c9e66%02x-7425-40de-944b-e07fc1f90ae7", (i+1)%256)
		link := object{"id": fmt.Sprintf("tap7c9e66%02x-74", i+1), "vif_id": port, "type": "ovs", "mtu": 1450, "ethernet_mac_address": nic.MAC}
		links = append(links, link)
		add := func(f family, kind, mask, anywhere string) {
			subnet, ok := f.subnet(nic.Private)
			if !ok {
				return
			}
			network := object{"id": fmt.Sprint("network", len(networks)), "type": kind, "link": link["id"], "network_id": "d32019" + port[6:]}
			networks = append(networks, network)
			if kind == "ipv4" && m.OpenStack.DHCP {
				network["type"], link["mtu"] = "ipv4_dhcp", nil
				return
			}
			network["ip_address"], network["netmask"] = f.of(nic.Private)[0], mask
			network["routes"] = []object{{"network": anywhere, "netmask": anywhere, "gateway": subnet.Addr().Next().String()}}
			network["services"] = []any{}
		}
		add(ipv4, "ipv4", "255.255.255.0", "0.0.0.0")
		add(ipv6, "ipv6", "ffff:ffff:ffff:ffff::", "::")
	}
	return object{"links": links, "networks": networks, "services": []object{{"type": "dns", "address": "192.0.2.53"}}}
}

// novaEC2 is Nova's imitation of the EC2 tree.
func novaEC2(s *Server) files {
	m := &s.machine
	var fixed, floating []string
	for _, nic := range m.Interfaces {
		fixed = append(fixed, ipv4.of(nic.Private)...)
		floating = append(floating, ipv4.of(nic.Public)...)
	}
	f := files{}
	for name, text := range map[string]string{
		"ami-id":                      "ami-00000001",
		"ami-launch-index":            "0",
		"ami-manifest-path":           "FIXME", // what Nova serves
		"block-device-mapping/ami":    "vda",
		"block-device-mapping/root":   "/dev/vda",
		"hostname":                    m.Hostname,
		"instance-action":             "none",
		"instance-id":                 "i-00000001",
		"instance-type":               m.Type,
		"local-hostname":              m.Hostname,
		"local-ipv4":                  cmp.Or(nth(fixed, 0), m.OpenStack.ForwardedFor, "fe80::f816:3eff:fe00:1"),
		"placement/availability-zone": cmp.Or(m.Zone, "None"),
		"public-hostname":             m.Hostname,
		"public-ipv4":                 nth(floating, 0),
		"reservation-id":              "r-00000001",
		"security-groups":             "default",
	} {
		f[awsMeta+name] = text
	}
	f.putKeys(m.SSHKeys)
	f.put("/user-data", string(m.UserData))
	return f
}
