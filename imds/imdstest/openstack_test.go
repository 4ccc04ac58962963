package imdstest

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// testdata/nova.json holds the answers of Nova 26.2.2's own handler for a
// made-up instance.
func TestOpenStackAnswersAsNovaDoes(t *testing.T) {
	var recorded []struct {
		Method, Path, Body string
		Status             int
		Headers            map[string]string
	}
	data, err := os.ReadFile("testdata/nova.json")
	if err == nil {
		err = json.Unmarshal(data, &recorded)
	}
	if err != nil || len(recorded) == 0 {
		t.Fatalf("%d recorded answers: %v", len(recorded), err)
	}
	decode := func(body string) (v any) {
		if json.Unmarshal([]byte(body), &v) != nil {
			return body
		}
		if doc, ok := v.(map[string]any); ok && doc["random_seed"] != nil {
			doc["random_seed"] = len(doc["random_seed"].(string))
		}
		return v
	}
	madeUp := cmpopts.IgnoreMapEntries(func(key string, _ any) bool { return key == "network_id" })

	bothWays(t, NewOpenStack, func(t *testing.T, s *Server, g guest) {
		s.Update(func(m *Machine) {
			m.OpenStack.DHCP, m.Tags = true, map[string]string{"role": "web"}
		})
		for _, want := range recorded {
			got := g.do(want.Method, want.Path, "").is(want.Status)
			equal(t, want.Path+" Content-Type", got.header.Get("Content-Type"), want.Headers["Content-Type"])
			// The emulator names a key pair after its comment, and has one security group.
			body := strings.NewReplacer("AAA test", "AAA deploy", "default\nweb", "default").Replace(want.Body)
			if diff := cmp.Diff(decode(body), decode(got.body), madeUp); diff != "" {
				t.Errorf("%s (-Nova +emulator):\n%s", want.Path, diff)
			}
		}
	})
}

func TestOpenStackQuirks(t *testing.T) {
	bothWays(t, NewOpenStack, func(_ *testing.T, s *Server, g guest) {
		s.Update(func(m *Machine) { m.Interfaces[0].Private = addrs("10.0.0.15", "10.0.0.16", "2001:db8::20") })
		g.get("/openstack/latest/network_data.json").is(200, `"ip_address":"10.0.0.15"`, `"ip_address":"2001:db8::20"`).lacks("10.0.0.16")

		s.Update(func(m *Machine) { *m = Machine{ID: m.ID} })
		g.get("/openstack/latest/network_data.json").says("{}")
		g.get("/openstack/latest/meta_data.json").is(200, `"availability_zone":null`).lacks("keys")
		g.get("/openstack/latest/user_data").is(404)
		meta := g.under("/latest/meta-data/")
		meta.get("placement/availability-zone").says("None")
		meta.get("public-ipv4").says("")
		meta.get("local-ipv4").is(200, "fe80::")
		s.Update(func(m *Machine) { m.OpenStack.ForwardedFor = "10.0.0.20,10.255.0.1" })
		meta.get("local-ipv4").says("10.0.0.20,10.255.0.1")
	})
}

func TestNeutronCountsRefusedRequests(t *testing.T) {
	inBubble(t, NewOpenStack, func(_ *testing.T, s *Server, g guest) {
		s.Update(func(m *Machine) { m.OpenStack.RateLimited = true })
		for range 10 {
			g.get("/openstack").is(200)
		}
		for range 40 {
			time.Sleep(500 * time.Millisecond)
			g.get("/openstack").is(429)
		}
		time.Sleep(6 * time.Second)
		g.get("/openstack").is(200)
	})
}
