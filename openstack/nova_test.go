package openstack_test

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
	"github.com/cloudmeta/cloudmeta/openstack"
)

// A scenario is an instance as real Nova code describes it.
type scenario struct {
	Hostname    string
	Drive, HTTP expected
	Answers     map[string]struct {
		Status      int
		Body        string
		Binary      []byte `json:"body_base64"`
		ContentType string `json:"content_type"`
	}
}

type expected struct {
	UUID, Name string
	Zone       string `json:"availability_zone"`
	Project    string `json:"project_id"`
	Type       string `json:"instance_type"`
	Meta       map[string]string
	MACs       []string
	Static     []string `json:"network_data_addresses"`
	Local      string   `json:"local_ipv4"`
	Public     string   `json:"public_ipv4"`
	UserData   string   `json:"user_data_sha256"`
}

func load(t *testing.T, name string) scenario {
	var s scenario
	tb.Equal(t, json.Unmarshal(tb.Must(os.ReadFile("testdata/"+name+".json"))(t), &s), nil)
	return s
}

func (s scenario) server() *imdstest.Server {
	return imdstest.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := s.Answers[r.URL.Path]
		w.Header().Set("Content-Type", answer.ContentType)
		w.WriteHeader(cmp.Or(answer.Status, http.StatusNotFound))
		_, _ = w.Write(append([]byte(answer.Body), answer.Binary...))
	}))
}

// LP 1334857 is among these: local-ipv4 is a list in no-network, and IPv6 in ipv6-only.
func TestRealNovaDataGivesTheExpectedValues(t *testing.T) {
	files := tb.Must(filepath.Glob("testdata/*.json"))(t)
	if len(files) == 0 {
		t.Fatal("no scenarios")
	}
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".json")
		s := load(t, name)
		if name == "no-network" {
			s.HTTP.Local = "10.0.0.20" // the first of the forwarded addresses
		}
		for source, want := range map[openstack.Source]expected{openstack.SourceDrive: s.Drive, openstack.SourceHTTP: s.HTTP} {
			tb.Run(t, name+"/"+string(source), func(t *testing.T) {
				server := s.server()
				client := tb.Client(t, openstack.Provider(&openstack.Options{Source: source, ConfigDrive: "testdata/" + name + ".iso.gz"}), server)
				in := tb.Must(client.Instance(t.Context()))(t)
				tb.Equal(t, in.ID, want.UUID)
				tb.Equal(t, in.Name, want.Name)
				tb.Equal(t, in.Hostname, s.Hostname)
				tb.Equal(t, in.Zone, want.Zone)
				tb.Equal(t, in.Account, want.Project)
				tb.Equal(t, in.Type, want.Type)
				tb.Equal(t, in.Kubernetes.ProviderID, "openstack:///"+want.UUID)
				tb.Equal(t, tb.Must(client.Tags(t.Context()))(t).Values, want.Meta)
				checkNetwork(t, client, want)

				data, err := client.UserData(t.Context())
				if sum := sha256.Sum256(data); want.UserData == "" {
					tb.Is(t, err, imds.ErrNotFound)
				} else {
					tb.Equal(t, hex.EncodeToString(sum[:]), want.UserData)
				}
				tb.Equal(t, len(tb.Must(client.SSHKeys(t.Context()))(t)) == 0, name == "no-user-data")
				tb.Equal(t, len(server.Requests()) == 0, source == openstack.SourceDrive)
			})
		}
	}
}

func checkNetwork(t *testing.T, client *imds.Client, want expected) {
	ips := slices.Clone(want.Static)
	if want.Local != "" && !slices.Contains(ips, want.Local) {
		ips = append(ips, want.Local)
	}
	if want.Public != "" {
		ips = append(ips, want.Public+"^")
	}
	network, err := client.Network(t.Context())
	if len(ips) == 0 {
		tb.Is(t, err, imds.ErrNotFound)
		return
	}
	assert.NoError(t, err)
	tb.Equal(t, strings.ReplaceAll(strings.Join(tb.Addresses(network), " "), "*", ""), strings.Join(ips, " "))
	for _, a := range network.Addresses {
		if len(want.MACs) > 0 {
			tb.Equal(t, a.MAC, want.MACs[a.Interface])
		}
	}
}

func TestTheZoneLabelIsSanitized(t *testing.T) {
	client := tb.Client(t, openstack.Provider(nil), load(t, "non-ascii").server())
	tb.Equal(t, tb.Must(client.Instance(t.Context()))(t).Kubernetes.Zone, "Z-rich-Nord")
}
