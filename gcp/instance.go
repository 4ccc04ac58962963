package gcp

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/kit"
)

// instance reads leaves, because the whole tree holds every script and secret.
func instance(ctx context.Context, conn *imds.Conn) (imds.Instance, error) {
	id, err := fetch(ctx, conn, request("instance/id", nil), (*imds.Response).Text)
	if err != nil {
		return imds.Instance{}, err
	}
	in := imds.Instance{ID: id}
	var preemptible string
	group, ctx := errgroup.WithContext(ctx)
	for _, leaf := range []struct {
		key      string
		value    *string
		optional bool // GKE and Cloud Run lack it, or it is empty on some VMs
	}{
		{"instance/zone", &in.Zone, false},
		{"project/project-id", &in.Account, false},
		{"instance/name", &in.Name, true},
		{"instance/hostname", &in.Hostname, true},
		{"instance/machine-type", &in.Type, true},
		{"instance/image", &in.Image, true},
		{"instance/scheduling/preemptible", &preemptible, true},
	} {
		req := request(leaf.key, nil)
		req.AllowEmpty = leaf.value == &in.Image // a VM made from a disk or snapshot has none
		group.Go(func() (err error) {
			*leaf.value, err = fetch(ctx, conn, req, (*imds.Response).Text)
			if leaf.optional && errors.Is(err, imds.ErrNotFound) {
				return nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return imds.Instance{}, err
	}

	in.Zone, in.Type, in.Spot = lastSegment(in.Zone), lastSegment(in.Type), strings.EqualFold(preemptible, "TRUE")
	in.Region = in.Zone[:max(strings.LastIndexByte(in.Zone, '-'), 0)]
	in.Kubernetes = imds.KubernetesNode{Region: in.Region, Zone: in.Zone}
	if name, _, _ := strings.Cut(cmp.Or(in.Name, in.Hostname), "."); name != "" {
		in.Kubernetes.ProviderID = "gce://" + in.Account + "/" + in.Zone + "/" + name
	}
	return in, nil
}

func lastSegment(path string) string { return path[strings.LastIndexByte(path, '/')+1:] }

// attributes reads the custom metadata of the instance and of its project.
func attributes(ctx context.Context, conn *imds.Conn) (instance, project map[string]string, err error) {
	parse := func(r *imds.Response) (values map[string]string, err error) {
		if err := r.JSON(&values); err != nil || values == nil {
			// The decoder's message could name a key.
			return nil, errors.New("not a JSON object of strings")
		}
		return values, nil
	}
	if instance, err = fetch(ctx, conn, request("instance/attributes/", recursive()), parse); err != nil {
		return nil, nil, err
	}
	project, err = kit.Optional(fetch(ctx, conn, request("project/attributes/", recursive()), parse))
	return instance, project, err
}

func tags(ctx context.Context, conn *imds.Conn) (map[string]string, error) {
	instance, project, err := attributes(ctx, conn)
	tags := make(map[string]string, len(instance)+len(project))
	maps.Copy(tags, project)
	maps.Copy(tags, instance)
	maps.DeleteFunc(tags, func(key, _ string) bool { return holdsPayload(key) })
	return tags, err
}

// holdsPayload reports whether a key is known to hold a script, user data or
// keys. Tags end up in logs and labels, where those must not.
func holdsPayload(key string) bool {
	switch key {
	case "ssh-keys", "sshKeys", "windows-keys", "user-data", "user-data-encoding",
		"kube-env", "kubeconfig", "configure-sh", "gce-container-declaration":
		return true
	}
	key = strings.TrimPrefix(key, "windows-")
	return strings.HasPrefix(key, "startup-script") || strings.HasPrefix(key, "shutdown-script") || strings.HasPrefix(key, "sysprep-")
}

func userData(ctx context.Context, conn *imds.Conn) ([]byte, error) {
	req := request("instance/attributes/user-data", nil)
	req.AllowEmpty = true
	data, err := fetch(ctx, conn, req, (*imds.Response).Bytes)
	if err != nil {
		return nil, err
	}
	if len(data) == 0 {
		// The key can be set to nothing, but a failure looks the same.
		instance, _, err := attributes(ctx, conn)
		if data = []byte(instance["user-data"]); err != nil || len(data) == 0 {
			return nil, err
		}
	}
	encoding, err := kit.Optional(fetch(ctx, conn, request("instance/attributes/user-data-encoding", nil), (*imds.Response).Text))
	if err != nil || encoding != "base64" {
		return data, err
	}
	if data, err = base64.StdEncoding.DecodeString(strings.TrimSpace(string(data))); err != nil {
		return nil, fmt.Errorf("%w: user-data-encoding is base64, but the user data is not", imds.ErrMalformed)
	}
	return data, nil
}

func sshKeys(ctx context.Context, conn *imds.Conn) ([]string, error) {
	instance, project, err := attributes(ctx, conn)
	lists := []string{instance["ssh-keys"], instance["sshKeys"]}
	if _, old := instance["sshKeys"]; !old && !strings.EqualFold(strings.TrimSpace(instance["block-project-ssh-keys"]), "true") {
		lists = append(lists, project["ssh-keys"], project["sshKeys"])
	}
	var keys []string
	for line := range strings.Lines(strings.Join(lists, "\n")) {
		user, key, _ := strings.Cut(strings.TrimSpace(line), ":")
		if key = strings.TrimSpace(key); key != "" && !strings.ContainsAny(user, " #") && !expired(key) {
			keys = append(keys, key)
		}
	}
	return keys, err
}

// expired takes an expiry that it cannot read to have passed.
func expired(key string) bool {
	_, comment, ok := strings.Cut(key, " google-ssh ")
	if !ok {
		return false
	}
	var terms struct{ ExpireOn string }
	if json.Unmarshal([]byte(comment), &terms) != nil {
		return true
	}
	return terms.ExpireOn != "" && !parseTime(terms.ExpireOn).After(time.Now())
}

// parseTime also reads a zone without a colon, as in the expiry of an SSH key.
func parseTime(text string) time.Time { return kit.ParseTime(text, "2006-01-02T15:04:05-0700") }
