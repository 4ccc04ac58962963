package chaos

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

// interfaces returns n of them. The first has both families and a public address.
func interfaces(n int) []imdstest.Interface {
	nics := make([]imdstest.Interface, n)
	for i := range nics {
		high, low := byte(i>>8), byte(i)
		nics[i].MAC = fmt.Sprintf("02:00:00:00:%02x:%02x", high, low)
		nics[i].Private = []netip.Addr{netip.AddrFrom4([4]byte{10, high, 200 - low, 5})} // not in order of value
	}
	nics[0].Private = append(nics[0].Private, netip.MustParseAddr("2001:db8::5"))
	nics[0].Public = []netip.Addr{netip.MustParseAddr("203.0.113.1")}
	return nics
}

// setGeneration changes one tag and one address, so that no read can be torn.
func setGeneration(m *imdstest.Machine, generation int) {
	m.Tags["generation"] = strconv.Itoa(generation)
	m.Interfaces[0].Public[0] = netip.AddrFrom4([4]byte{198, 18, byte(generation >> 8), byte(generation)})
}

// scopes are those that a call may ask for.
var scopes = func() (list []string) {
	for i := range 8 {
		for more := range 24 {
			list = append(list, fmt.Sprintf("https://scope-%d.invalid", i)+strings.Repeat("/more", more))
		}
	}
	return list
}()

func (s setup) newServer() *imdstest.Server {
	server := s.cloud.server()
	server.Update(func(m *imdstest.Machine) {
		m.Interfaces, m.Spot, m.CredentialLifetime = interfaces(s.interfaces), s.spot, s.credentialsLast
		m.ClockOffset, m.NoDate = s.clockOffset, s.noDate
		m.GCP.WorkloadIdentity = s.kind == pod
		m.AWS.AllowIMDSv1 = s.imdsV1
		m.Azure.StandardPublicIP, m.Azure.FirstEventsDelay = s.standardIP, s.firstEventsDelay
		m.GCP.GracefulShutdown, m.GCP.NoLongPoll = s.gracefulStop, s.noLongPoll
		m.OpenStack.DHCP, m.OpenStack.RateLimited = s.dhcp, s.neutronLimits
		m.GCP.Scopes = scopes
		setGeneration(m, 0)
	})
	return server
}

const driveRoot = "mnt/config/"

// hostWithDrive returns a root file system with a config drive mounted, which
// holds what an OpenStack server says now.
func hostWithDrive(t testing.TB, server *imdstest.Server) fstest.MapFS {
	get := func(path string) []byte {
		req, err := http.NewRequest(http.MethodGet, "http://"+serviceHost+path, nil)
		if err != nil {
			t.Fatal(err)
		}
		resp, err := server.RoundTrip(req)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		if err != nil || resp.StatusCode != http.StatusOK {
			t.Fatalf("%s: status %d, %v", path, resp.StatusCode, err)
		}
		return body
	}
	host, ec2 := fstest.MapFS{}, map[string]string{}
	for _, name := range []string{"meta_data.json", "network_data.json", "user_data"} {
		host[driveRoot+"openstack/latest/"+name] = &fstest.MapFile{Data: get("/openstack/latest/" + name)}
	}
	for _, key := range []string{"instance-type", "local-ipv4", "public-ipv4"} {
		ec2[key] = string(get("/latest/meta-data/" + key))
	}
	tree, err := json.Marshal(ec2)
	if err != nil {
		t.Fatal(err)
	}
	host[driveRoot+"ec2/latest/meta-data.json"] = &fstest.MapFile{Data: tree}
	return host
}
