package imdstest

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

type (
	// keys is a directory whose names are GCP's own, so JSON shows them in camel
	// case. A directory of the user's names is an object, and is shown unchanged.
	keys map[string]any

	// A document is a leaf that is served as JSON, whatever format is asked for.
	document struct{ value any }

	// An endpoint is a leaf whose reply a function makes. Recursive reads omit it.
	endpoint func(*call) reply
)

func recursiveJSON(node any) any {
	switch node := node.(type) {
	case document:
		return node.value
	case []any:
		out := make([]any, len(node))
		for i, child := range node {
			out[i] = recursiveJSON(child)
		}
		return out
	case keys, object:
		_, builtIn := node.(keys)
		out := object{}
		for name, child := range children(node) {
			if _, omit := child.(endpoint); omit {
				continue
			}
			if builtIn {
				name = camelCase(name)
			}
			out[name] = recursiveJSON(child)
		}
		return out
	}
	return node
}

func camelCase(name string) string {
	words := strings.Split(name, "-")
	for i := 1; i < len(words); i++ {
		words[i] = strings.ToUpper(words[i][:1]) + words[i][1:]
	}
	return strings.Join(words, "")
}

// flatten appends a "path value" line for each leaf under node.
func flatten(out []string, path string, node any) []string {
	switch node := node.(type) {
	case endpoint:
		return out
	case document:
		return append(out, path+" "+toJSON(node.value))
	case []string:
		for _, v := range node {
			out = append(out, path+" "+v)
		}
		return out
	}
	entries := children(node)
	if entries == nil {
		return append(out, fmt.Sprint(path, " ", node))
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		out = flatten(out, strings.TrimPrefix(path+"/"+name, "/"), entries[name])
	}
	return out
}

func (g *gcp) build(s *Server) keys {
	m := &s.machine
	owner := fmt.Sprintf("projects/%d/", m.GCP.ProjectNumber)
	project := keys{"project-id": m.Account, "numeric-project-id": m.GCP.ProjectNumber}
	instance := keys{
		"id":               m.ID,
		"hostname":         m.Hostname,
		"zone":             owner + "zones/" + m.Zone,
		"service-accounts": g.accounts(m),
	}
	if isNumber(m.ID) {
		instance["id"] = json.Number(m.ID)
	}
	root := keys{"instance": instance, "project": project}
	if g.serverless != "" {
		g.makeServerless(m, instance)
		return root
	}
	if m.GCP.WorkloadIdentity {
		instance["attributes"] = object{
			"cluster-name": "demo-cluster", "cluster-location": m.Zone, "cluster-uid": "0123456789abcdef",
		}
		return root
	}

	scheduling := keys{"automatic-restart": "TRUE", "on-host-maintenance": "MIGRATE", "preemptible": "FALSE"}
	if m.Spot {
		scheduling = keys{"automatic-restart": "FALSE", "on-host-maintenance": "TERMINATE", "preemptible": "TRUE"}
	}
	project["attributes"] = attributes(m.GCP.ProjectAttributes)
	instance["name"] = m.Name
	instance["image"] = m.Image
	instance["machine-type"] = owner + "machineTypes/" + m.Type
	instance["tags"] = document{[]string{"http-server"}}
	instance["scheduling"] = scheduling
	instance["attributes"] = instanceAttributes(m)
	instance["network-interfaces"] = gcpInterfaces(m, owner)
	g.addEvents(s, instance)
	return root
}

func attributes(from map[string]string) object {
	out := make(object, len(from))
	for name, value := range from {
		out[name] = value
	}
	return out
}

func instanceAttributes(m *Machine) object {
	out := attributes(m.Tags)
	switch {
	case !utf8.Valid(m.UserData): // an attribute holds only text
		out["user-data"] = base64.StdEncoding.EncodeToString(m.UserData)
		out["user-data-encoding"] = "base64"
	case len(m.UserData) > 0:
		out["user-data"] = string(m.UserData)
	}
	if len(m.SSHKeys) > 0 {
		out["ssh-keys"] = "dev:" + strings.Join(m.SSHKeys, "\ndev:")
	}
	return out
}

func gcpInterfaces(m *Machine, owner string) []any {
	nics := []any{}
	for _, nic := range m.Interfaces {
		aliases := []any{}
		entry := keys{
			"mac":            nic.MAC,
			"mtu":            1460,
			"network":        owner + "networks/default",
			"dns-servers":    []string{"169.254.169.254"},
			"forwarded-ips":  []any{},
			"access-configs": []any{keys{"external-ip": nth(ipv4.of(nic.Public), 0), "type": "ONE_TO_ONE_NAT"}},
		}
		if subnet, ok := ipv4.subnet(nic.Private); ok {
			private := ipv4.of(nic.Private)
			entry["ip"] = private[0]
			entry["gateway"] = subnet.Addr().Next().String()
			entry["subnetmask"] = "255.255.255.0"
			for _, addr := range private[1:] {
				aliases = append(aliases, addr+"/32")
			}
		}
		entry["ip-aliases"] = aliases
		if v6 := ipv6.of(nic.Private, nic.Public); len(v6) > 0 {
			entry["ipv6s"] = v6
			entry["gateway-ipv6"] = "fe80::1"
		}
		nics = append(nics, entry)
	}
	return nics
}
