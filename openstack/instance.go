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
	UUID      string                     `json:"uuid"`
	Name      string                     `json:"name"`
	Hostname  string                     `json:"hostname"`
	Zone      string                     `json:"availability_zone"`
	ProjectID string                     `json:"project_id"`
	Meta      map[string]json.RawMessage `json:"meta"`

	// Decoded only when asked for, so that an odd form costs nothing else.
	PublicKeys json.RawMessage `json:"public_keys"`
	Keys       json.RawMessage `json:"keys"`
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
	var pairs []struct{ Type, Data string }
	var named map[string]string
	var listed []string // a drive made by hand may give no names
	meta := r.metaData()
	decodes := func(raw json.RawMessage, v any) bool { return raw == nil || json.Unmarshal(raw, v) == nil }
	if !decodes(meta.Keys, &pairs) || !decodes(meta.PublicKeys, &named) && !decodes(meta.PublicKeys, &listed) {
		return nil, fmt.Errorf("%w: the keys in meta_data.json cannot be read", imds.ErrMalformed)
	}
	var keys []string
	notSSH := make(map[string]bool) // a key pair can be an X.509 certificate
	for _, key := range pairs {
		keys = append(keys, key.Data)
		notSSH[key.Data] = key.Type != "" && key.Type != "ssh"
	}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		keys = append(keys, named[name])
	}
	return slices.DeleteFunc(append(keys, listed...), func(key string) bool { return notSSH[key] }), nil
}
