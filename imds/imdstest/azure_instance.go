package imdstest

import (
	"cmp"
	"encoding/base64"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// azureFieldSince gives the api-version that added each of the newer compute fields.
var azureFieldSince = map[string]string{
	"subscriptionId":    "2017-08-01",
	"resourceGroupName": "2017-08-01",
	"tags":              "2017-08-01",
	"vmScaleSetName":    "2017-12-01",
	"zone":              "2017-12-01",
	"publicKeys":        "2018-04-02",
	"azEnvironment":     "2018-10-01",
	"resourceId":        "2019-03-11",
	"storageProfile":    "2019-06-01",
	"tagsList":          "2019-06-04",
	"osProfile":         "2020-07-15",
	"priority":          "2020-12-01",
	"evictionPolicy":    "2020-12-01",
	"userData":          "2021-01-01",
}

func (a *azure) instance(c *call) reply {
	m := &c.server.machine
	compute, version := azureCompute(m), c.Query.Get("api-version")
	maps.DeleteFunc(compute, func(field string, _ any) bool { return version < azureFieldSince[field] })

	var node any = object{"compute": compute, "network": azureNetwork(m)}
	path := strings.TrimPrefix(c.Path, "/metadata/instance")
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if node = children(node)[name]; node == nil {
			return a.failure(c, http.StatusNotFound)
		}
	}
	text, leaf := node.(string)
	switch format := c.Query.Get("format"); {
	case format == "text":
		if !leaf {
			text = strings.Join(listing(node), "\n")
		}
		r := a.answer(c, http.StatusOK, text)
		r.header.Set("Content-Type", "text/plain; charset=utf-8")
		return r
	case leaf || format != "" && format != "json":
		return a.reject(c, http.StatusBadRequest, "Bad request. Query parameter format is invalid for this element")
	}
	return a.answer(c, http.StatusOK, toJSON(node))
}

func azureCompute(m *Machine) object {
	var joined []string
	tags, keys := []any{}, []any{}
	for _, name := range slices.Sorted(maps.Keys(m.Tags)) {
		joined = append(joined, name+":"+m.Tags[name])
		tags = append(tags, object{"name": name, "value": m.Tags[name]})
	}
	for _, key := range m.SSHKeys {
		keys = append(keys, object{"keyData": key, "path": "/home/azureuser/.ssh/authorized_keys"})
	}
	urn, imageID := strings.Split(m.Image, ":"), ""
	if len(urn) != 4 {
		urn, imageID = make([]string, 4), m.Image
	}
	priority, eviction := "Regular", ""
	if m.Spot {
		priority, eviction = "Spot", "Delete"
	}
	return object{
		"azEnvironment":        cmp.Or(m.Azure.Environment, "AzurePublicCloud"),
		"customData":           "",
		"evictionPolicy":       eviction,
		"location":             m.Region,
		"name":                 m.Name,
		"offer":                urn[1],
		"osProfile":            object{"adminUsername": "azureuser", "computerName": m.Hostname, "disablePasswordAuthentication": "true"},
		"osType":               "Linux",
		"platformFaultDomain":  strconv.Itoa(m.Azure.FaultDomain),
		"platformUpdateDomain": "0",
		"priority":             priority,
		"publicKeys":           keys,
		"publisher":            urn[0],
		"resourceGroupName":    m.Azure.ResourceGroup,
		"resourceId":           azureResourceID(m),
		"sku":                  urn[2],
		"storageProfile": object{"imageReference": object{
			"id": imageID, "publisher": urn[0], "offer": urn[1], "sku": urn[2], "version": urn[3],
		}},
		"subscriptionId": m.Account,
		"tags":           strings.Join(joined, ";"),
		"tagsList":       tags,
		"userData":       base64.StdEncoding.EncodeToString(m.UserData),
		"version":        urn[3],
		"vmId":           m.ID,
		"vmScaleSetName": m.Azure.ScaleSet,
		"vmSize":         m.Type,
		"zone":           m.Zone,
	}
}

// azureResourceID puts the VM under its scale set only if that is a uniform
// one, whose members are named <set>_<number>.
func azureResourceID(m *Machine) string {
	base := "/subscriptions/" + m.Account + "/resourceGroups/" + m.Azure.ResourceGroup + "/providers/Microsoft.Compute/"
	if n, ok := strings.CutPrefix(m.Name, m.Azure.ScaleSet+"_"); ok && m.Azure.ScaleSet != "" && isNumber(n) {
		return base + "virtualMachineScaleSets/" + m.Azure.ScaleSet + "/virtualMachines/" + n
	}
	return base + "virtualMachines/" + m.Name
}

func azureNetwork(m *Machine) object {
	nics := []any{}
	for _, nic := range m.Interfaces {
		addresses := func(f family) []any {
			list, public := []any{}, f.of(nic.Public)
			if m.Azure.StandardPublicIP {
				public = nil
			}
			for i, private := range f.of(nic.Private) {
				list = append(list, object{"privateIpAddress": private, "publicIpAddress": nth(public, i)})
			}
			return list
		}
		subnets := []any{}
		if p, ok := ipv4.subnet(nic.Private); ok {
			subnets = append(subnets, object{"address": p.Addr().String(), "prefix": strconv.Itoa(p.Bits())})
		}
		nics = append(nics, object{
			"macAddress": strings.ToUpper(strings.ReplaceAll(nic.MAC, ":", "")),
			"ipv4":       object{"ipAddress": addresses(ipv4), "subnet": subnets},
			"ipv6":       object{"ipAddress": addresses(ipv6)},
		})
	}
	return object{"interface": nics}
}

func (a *azure) loadBalancer(c *call) reply {
	m := &c.server.machine
	if !m.Azure.StandardPublicIP {
		return a.reject(c, http.StatusNotFound, "No load balancer metadata is found.")
	}
	pairs := []object{}
	for _, nic := range m.Interfaces {
		add := func(f family, left, right string) {
			private := f.of(nic.Private)
			for i, public := range f.of(nic.Public) {
				pairs = append(pairs, object{
					"frontendIpAddress": left + public + right,
					"privateIpAddress":  left + nth(private, i) + right,
				})
			}
		}
		add(ipv4, "", "")
		add(ipv6, "[", "]")
	}
	return a.answer(c, http.StatusOK, toJSON(object{"loadbalancer": object{
		"publicIpAddresses": pairs, "inboundRules": []any{}, "outboundRules": []any{},
	}}))
}
