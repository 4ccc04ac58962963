package imdstest

import (
	"encoding/base64"
	"errors"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func gcpGuest(g guest) guest {
	return g.with("Metadata-Flavor", "Google").under("/computeMetadata/v1/instance/")
}

func TestGCPReads(t *testing.T) {
	bothWays(t, NewGCP, func(t *testing.T, s *Server, g guest) {
		g.get("/computeMetadata/v1/instance/id").is(403)
		g.with("Metadata-Flavor", "Google").get("/computeMetadata/v1/project/?recursive=true").
			says(`{"attributes":{},"numericProjectId":123456789012,"projectId":"demo-project"}`)
		g = gcpGuest(g)
		g.with("X-Forwarded-For", "10.0.0.1").get("id").is(403)
		g.do("PUT", "id", "").is(405)
		h := g.get("id").says("8123456789012345679").header
		equal(t, "flavor", h.Get("Metadata-Flavor"), "Google")
		equal(t, "length of the ETag", len(h.Get("ETag")), 16)
		g.get("zone").says("projects/123456789012/zones/europe-west4-a")
		g.get("name?alt=json").says(`"web-1"`)
		g.get("tags").says(`["http-server"]`)
		g.get("scheduling").is(301)
		g.get("scheduling/").says("automatic-restart\non-host-maintenance\npreemptible\n")
		g.get("scheduling/?recursive=true&alt=text").is(200, "preemptible FALSE\n")
		g.get("?recursive=true").is(200, `"id":8123456789012345679`, `"maintenanceEvent":"NONE"`, `"user-data":"#cloud`,
			`"accessConfigs":[{"externalIp":"203.0.113.9"`, `"ssh-keys":"dev:ssh-ed25519 `).lacks("token")
		g.get("service-accounts/node@demo-project.iam.gserviceaccount.com/email").is(200)
		g.get("service-accounts/node%40demo-project.iam.gserviceaccount.com/email").is(404)

		s.Update(func(m *Machine) { m.UserData, m.Interfaces[0].Public = []byte{0x1f, 0x8b}, nil })
		g.get("attributes/user-data").says("H4s=")
		g.get("attributes/user-data-encoding").says("base64")
		g.get("network-interfaces/0/access-configs/0/external-ip").says("")

		s.Update(func(m *Machine) { m.GCP.WorkloadIdentity = true })
		g.get("zone").is(200)
		for _, path := range []string{"preempted", "maintenance-event", "upcoming-maintenance", "scheduling/", "machine-type", "network-interfaces/"} {
			g.get(path).is(404)
		}
	})
}

func TestGCPLongPoll(t *testing.T) {
	inBubble(t, NewGCP, func(t *testing.T, s *Server, g guest) {
		g = gcpGuest(g)
		const poll = "preempted?wait_for_change=true&timeout_sec=10&last_etag="
		etag := g.get(poll + "0").says("FALSE").after(0).header.Get("ETag")
		g.get(poll + etag).says("FALSE").after(10 * time.Second)
		g.get("preempted?wait_for_change=true&timeout_sec=1.5").is(400)
		g.get("scheduling/?wait_for_change=true").is(400)
		g.get("service-accounts/default/token?wait_for_change=true").is(400)

		held, bare := g.start(poll+etag), g.start("preempted?wait_for_change=true")
		time.Sleep(time.Second)
		s.Update(func(m *Machine) { m.Name = "unrelated" })
		time.Sleep(time.Second)
		publish(t, s, Event{Code: "preempted"})
		(<-bare).says("TRUE").after(2 * time.Second)
		etag = (<-held).says("TRUE").after(2 * time.Second).header.Get("ETag")

		held = g.start(poll + etag)
		synctest.Wait()
		s.DropConnections()
		equal(t, "reset", errors.Is((<-held).after(0).err, syscall.ECONNRESET), true)

		s.Update(func(m *Machine) { m.GCP.NoLongPoll = true })
		g.get(poll + etag).says("TRUE").after(0)
	})
}

func TestGCPAbandonedPollsPileUp(t *testing.T) {
	inBubble(t, NewGCP, func(t *testing.T, s *Server, g guest) {
		s.Update(func(m *Machine) { m.GCP.MaxLongPolls = 2 })
		g = gcpGuest(g).within(5 * time.Second)
		for range 2 {
			g.get("preempted?wait_for_change=true&timeout_sec=60").after(5 * time.Second)
		}
		equal(t, "refused", errors.Is(g.get("id").err, syscall.ECONNREFUSED), true)
		time.Sleep(50 * time.Second)
		g.get("id").is(200)
	})
}

func TestGCPArming(t *testing.T) {
	bothWays(t, NewGCP, func(t *testing.T, s *Server, g guest) {
		g = gcpGuest(g)
		migrate := Event{Code: "MIGRATE_ON_HOST_MAINTENANCE"}
		for range 2 {
			g.get("?recursive=true").is(200)
			if _, err := s.Publish(migrate); err == nil {
				t.Fatal("a migration was announced although its key had not been read")
			}
			g.get("maintenance-event").says("NONE")
			id := publish(t, s, migrate)
			g.get("maintenance-event").says(migrate.Code)
			s.Withdraw(id)
		}
		publish(t, s, Event{Code: "NOVEL"})
		g.get("maintenance-event").says("NOVEL")
	})
}

func TestGCPPlannedEvents(t *testing.T) {
	inBubble(t, NewGCP, func(t *testing.T, s *Server, g guest) {
		g = gcpGuest(g)
		const upcoming, shutdown = "upcoming-maintenance?alt=json", "shutdown-details/?recursive=true"
		g.get(upcoming+"&wait_for_change=true").is(503, "no notifications have been received yet").after(0)
		id := publish(t, s, Event{Code: "upcoming-maintenance", NotBefore: eighthOfMarch})
		g.get(upcoming).is(200, `"maintenanceStatus":"PENDING"`, `"windowStartTime":"2026-03-08T02:00:00Z"`)
		s.Withdraw(id)
		g.get(upcoming).says("NONE")

		g.get(shutdown).is(404)
		s.Update(func(m *Machine) { m.GCP.GracefulShutdown = true })
		g.get(shutdown).is(200, `"stopState":"UNSPECIFIED"`)
		publish(t, s, Event{Code: "DELETED"})
		g.get(shutdown).says(`{"maxDuration":"600","requestTimestamp":"2000-01-01T00:00:00Z","stopState":"PENDING_STOP","targetState":"DELETED"}`)
		publish(t, s, Event{Code: "DELETED", Started: true})
		g.get(shutdown).is(200, "STOPPING").lacks("maxDuration")
	})
}

func TestGCPTokens(t *testing.T) {
	inBubble(t, NewGCP, func(t *testing.T, s *Server, g guest) {
		g = gcpGuest(g).under("service-accounts/default/")
		first := g.get("token").is(200, `"expires_in":3600`).field("access_token")
		equal(t, "token with ignored scopes", g.get("token?scopes=a").field("access_token"), first)
		g.get("token?scopes=a&enforce_scopes=true").is(400)
		s.Update(func(m *Machine) { m.GCP.Scopes = []string{"a", "b"} })
		g.get("scopes").says("a\nb\n")
		g.get("token?scopes=a,c&enforce_scopes=true").is(400)
		equal(t, "enforced scopes differ", g.get("token?scopes=a&enforce_scopes=true").field("access_token") != first, true)
		g.get("token?enforce_scopes=false").is(400)
		time.Sleep(3299 * time.Second)
		equal(t, "cached token", g.get("token").is(200, `"expires_in":301`).field("access_token"), first)
		time.Sleep(time.Second)
		g.get("token").is(200, `"expires_in":3600`)

		g.get("identity").is(400)
		claims, err := base64.RawURLEncoding.DecodeString(strings.Split(g.get("identity?audience=a%26b&format=full").is(200).body, ".")[1])
		if err != nil || !strings.Contains(string(claims), `"instance_id":"8123456789012345679"`) {
			t.Errorf("claims = %s, %v", claims, err)
		}

		s.Update(func(m *Machine) { m.GCP.WorkloadIdentity = true })
		time.Sleep(3400 * time.Second)
		g.get("token").is(200, `"expires_in":200`)
		g.get("token").is(200, `"expires_in":3600`)

		s.Update(func(m *Machine) { m.Identities = nil })
		g.get("token").is(404)
	})
}
