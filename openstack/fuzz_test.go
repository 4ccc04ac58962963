package openstack_test

import (
	"context"
	"encoding/binary"
	"errors"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/chaos/fuzzbed"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
	"github.com/cloudmeta/cloudmeta/openstack"
)

var fuzzCloud = fuzzbed.Cloud{Provider: func() imds.Provider { return openstack.Provider(nil) }, Server: imdstest.NewOpenStack}

const (
	fuzzMetaData = `{"uuid":"0b5e7c1a","name":"web-1","hostname":"web-1.novalocal","availability_zone":"zone a","admin_pass":"CANARY",` +
		`"meta":{"a":"b","n":1},"public_keys":{"k":"` + tb.SSHKey + `\nssh-rsa BBBB"},"keys":[{"type":"x509","data":"CANARY"}]}`
	fuzzNetworkData = `{"links":[{"id":"a","ethernet_mac_address":"FA:16:3E:00:00:01"},{"id":"b","vlan_mac_address":"fa:16:3e:00:00:02"}],` +
		`"networks":[{"link":"b","type":"ipv6","ip_address":"2001:db8::1/64"},{"link":"a","type":"ipv4_dhcp"},{"link":"c","ip_address":"10.0.0.3"}]}`
)

// fuzzInstance also requires the zone to suit a label, unless Kubernetes itself
// would cut it short.
func fuzzInstance(t *testing.T, b *fuzzbed.Bed, body []byte) (string, error) {
	value, err := fuzzbed.Instance(t, b, body)
	in, _ := b.Instance(b.Context)
	if zone := in.Kubernetes.Zone; zone != "" && len(zone) != 63 && !fuzzbed.LabelValue.MatchString(zone) {
		t.Errorf("the zone %q is no label value", zone)
	}
	return value, err
}

func FuzzReads(f *testing.F) {
	metaData := func(read fuzzbed.Read) fuzzbed.Target {
		return fuzzbed.Target{Suffix: "meta_data.json", Read: read, Seeds: []string{fuzzMetaData, `{"uuid":"a","public_keys":{"CANARY":1}}`, `{"uuid":" "}`}}
	}
	fuzzCloud.Answers(f,
		metaData(fuzzInstance), metaData(fuzzbed.Tags), metaData(fuzzbed.SSHKeys),
		fuzzbed.Target{Suffix: "network_data.json", Read: fuzzbed.Network, Seeds: []string{
			fuzzNetworkData, `{"networks":[{"ip_address":"CANARY"}]}`, `{"services":[]}`, strings.Replace(fuzzNetworkData, "FA:16:3E:00:00:01", "FA-16-3E-00-00-01", 1),
		}},
		fuzzbed.Target{Suffix: "local-ipv4", Read: fuzzbed.Network, Seeds: []string{"10.0.0.15", "10.0.0.9, 192.0.2.1", "fe80::1", "None"}},
		fuzzbed.Target{Suffix: "public-ipv4", Read: fuzzbed.Network, Seeds: []string{"203.0.113.15"}},
		fuzzbed.Target{Suffix: "user_data", Read: fuzzbed.UserData, Seeds: []string{"#cloud-config"}},
	)
}

func FuzzCallerText(f *testing.F) { fuzzCloud.CallerText(f) }

type fuzzNoService struct{}

func (fuzzNoService) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("there is no service")
}

// fuzzReadDrive returns all that a drive of these files says.
func fuzzReadDrive(t *testing.T, files [3][]byte) []any {
	host := fstest.MapFS{}
	for i, name := range [...]string{"openstack/latest/meta_data.json", "openstack/latest/network_data.json", "ec2/latest/meta-data.json"} {
		host["mnt/config/"+name] = &fstest.MapFile{Data: files[i]}
	}
	client, err := imds.New(openstack.Provider(&openstack.Options{Source: openstack.SourceDrive}), &imds.Options{Host: host, Transport: fuzzNoService{}})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	var values []any
	for _, read := range []fuzzbed.Read{fuzzInstance, fuzzbed.Network, fuzzbed.Tags, fuzzbed.SSHKeys} {
		value, err := read(t, &fuzzbed.Bed{Client: client, Context: ctx}, nil)
		if err != nil && strings.Contains(fuzzbed.CheckError(t, err), fuzzbed.Canary) {
			t.Errorf("the error quotes the drive: %v", err)
		}
		values = append(values, value, imds.ErrorKind(err))
	}
	return values
}

// FuzzDriveFiles also requires a file in UTF-16 to read as it does in UTF-8.
func FuzzDriveFiles(f *testing.F) {
	f.Setenv("CLOUDMETA_ENDPOINT", "")
	const ec2 = `{"instance-type":"m1.small","local-ipv4":"10.0.0.15","public-ipv4":""}`
	f.Add(fuzzMetaData, fuzzNetworkData, ec2, false)
	f.Add(`{"uuid":"a","name":"é😀"}`, "{}", `{"local-ipv4":"CANARY"}`, true)
	f.Add("\xff\xfe{\x00C", `{"links":"CANARY"}`, "null", false)
	f.Fuzz(func(t *testing.T, meta, network, ec2 string, bigEndian bool) {
		var order binary.AppendByteOrder = binary.LittleEndian
		if bigEndian {
			order = binary.BigEndian
		}
		var plain, wide [3][]byte
		for i, text := range [...]string{meta, network, ec2} {
			if plain[i] = []byte(text); !utf8.ValidString(text) || strings.HasPrefix(text, "\uFEFF") {
				wide[i] = plain[i]
				continue
			}
			for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
				wide[i] = order.AppendUint16(wide[i], unit)
			}
		}
		synctest.Test(t, func(t *testing.T) {
			if want, got := fuzzReadDrive(t, plain), fuzzReadDrive(t, wide); !reflect.DeepEqual(got, want) {
				t.Errorf("in UTF-16 the drive says %q, and in UTF-8 %q", got, want)
			}
		})
	})
}
