package openstack

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cloudmeta/cloudmeta/imds"
)

// metaData has no field for admin_pass or random_seed, so those secrets go no
// further than the decoder.
type metaData struct {
	UUID       string                     `json:"uuid"`
	Name       string                     `json:"name"`
	Hostname   string                     `json:"hostname"`
	Zone       string                     `json:"availability_zone"`
	ProjectID  string                     `json:"project_id"`
	Meta       map[string]json.RawMessage `json:"meta"`
	PublicKeys map[string]string          `json:"public_keys"`
	Keys       []struct{ Type, Data string }
}

func parseMetaData(r *imds.Response) (metaData, error) {
	var meta metaData
	if err := r.JSON(&meta); err != nil {
		return metaData{}, err
	}
	if meta.UUID = strings.TrimSpace(meta.UUID); meta.UUID == "" {
		return metaData{}, fmt.Errorf("%w: the document has no uuid", imds.ErrMalformed)
	}
	return meta, nil
}

// The keys that are read from the EC2-compatible tree, which alone has them.
const (
	keyInstanceType = "instance-type"
	keyLocalIPv4    = "local-ipv4"
	keyPublicIPv4   = "public-ipv4"
)

func instance(ctx context.Context, r reader) (imds.Instance, error) {
	flavor, err := r.ec2(ctx, keyInstanceType)
	meta := r.metaData()
	return imds.Instance{
		ID: meta.UUID, Name: meta.Name, Hostname: meta.Hostname, Type: flavor, Account: meta.ProjectID, Zone: meta.Zone,
		Kubernetes: imds.KubernetesNode{ProviderID: "openstack:///" + meta.UUID, Zone: zoneLabel(meta.Zone)},
	}, err
}

// zoneLabel makes a label value of a zone's name, as Kubernetes does.
func zoneLabel(zone string) string {
	const punctuation = "-_."
	words := strings.FieldsFunc(zone, func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && !strings.ContainsRune(punctuation, c)
	})
	label := strings.Trim(strings.Join(words, "-"), punctuation)
	return label[:min(len(label), 63)]
}

func tags(_ context.Context, r reader) (map[string]string, error) {
	tags := make(map[string]string)
	for key, raw := range r.metaData().Meta {
		var value string
		if json.Unmarshal(raw, &value) != nil {
			value = string(raw) // a drive made by hand may have a bare number or boolean
		}
		tags[key] = value
	}
	return tags, nil
}

func sshKeys(_ context.Context, r reader) ([]string, error) {
	meta := r.metaData()
	var texts []string
	notSSH := make(map[string]bool) // a key pair can be an X.509 certificate
	for _, key := range meta.Keys {
		texts = append(texts, key.Data)
		notSSH[key.Data] = key.Type != "" && key.Type != "ssh"
	}
	for _, name := range slices.Sorted(maps.Keys(meta.PublicKeys)) {
		texts = append(texts, meta.PublicKeys[name])
	}
	var keys []string
	seen := map[string]bool{"": true}
	for _, text := range texts {
		for line := range strings.Lines(text) {
			if line = strings.TrimSpace(line); !seen[line] && !notSSH[text] {
				keys, seen[line] = append(keys, line), true
			}
		}
	}
	return keys, nil
}
