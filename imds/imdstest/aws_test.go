package imdstest

import (
	"strings"
	"testing"
	"time"
)

func putToken(g guest, ttl string) result {
	return g.with("X-aws-ec2-metadata-token-ttl-seconds", ttl).do("PUT", "/latest/api/token", "")
}

func awsSession(g guest, ttl string) guest {
	return g.with("X-aws-ec2-metadata-token", putToken(g, ttl).is(200).body).under("/latest/meta-data/")
}

func TestAWSHandshake(t *testing.T) {
	bothWays(t, NewAWS, func(t *testing.T, s *Server, g guest) {
		for _, ttl := range []string{"", "0", "21601", "soon"} {
			putToken(g, ttl).is(400)
		}
		putToken(g.with("X-Forwarded-For", "10.0.0.1"), "60").is(403)
		g.with("X-aws-ec2-metadata-token-ttl-seconds", "60").do("PUT", "/2021-01-03/api/token", "").is(403)
		g.get("/latest/api/token").is(405)
		equal(t, "Server", g.get("/latest/meta-data/instance-id").is(401).header.Get("Server"), "EC2ws")
		equal(t, "TTL", putToken(g, "21600").header.Get("X-aws-ec2-metadata-token-ttl-seconds"), "21600")

		session := awsSession(g, "600")
		session.get("instance-id").says("i-0123456789abcdef0")
		session.do("HEAD", "instance-id", "").says("")
		session.with("X-aws-ec2-metadata-token", "old").get("instance-id").is(401)

		s.Update(func(m *Machine) { m.AWS.AllowIMDSv1 = true })
		s.RevokeTokens()
		session.get("instance-id").is(401)
		g.get("/latest/meta-data/instance-id").is(200)
		g.get("/openstack/latest/meta_data.json").is(404)
	})
}

func TestAWSTokenLifeCountsFromArrival(t *testing.T) {
	inBubble(t, NewAWS, func(t *testing.T, s *Server, g guest) {
		s.Inject(Fault{Effect: Delay(4 * time.Second), Method: "PUT"})
		session := awsSession(g, "10")
		equal(t, "time left", session.get("mac").is(200).header.Get("X-aws-ec2-metadata-token-ttl-seconds"), "6")
		time.Sleep(6 * time.Second)
		session.get("mac").is(401)
	})
}

func TestAWSTokenFaults(t *testing.T) {
	inBubble(t, NewAWS, func(t *testing.T, s *Server, g guest) {
		session := awsSession(g, "21600")
		s.Inject(Fault{Effect: HopLimit()})
		s.Inject(Fault{Effect: RevokeToken(), Skip: 1, Count: 1})
		equal(t, "status of the PUT", putToken(g, "60").after(time.Hour).status, 0)
		session.get("mac").is(200)
		session.get("mac").is(401)
		s.Heal()
		awsSession(g, "60").get("mac").is(200)
	})
}

func TestAWSMachine(t *testing.T) {
	bothWays(t, NewAWS, func(_ *testing.T, s *Server, g guest) {
		s.Update(func(m *Machine) {
			m.AWS.AllowIMDSv1, m.Spot, m.UserData = true, true, []byte("\x1f\x8b\n")
			m.Interfaces = append(m.Interfaces,
				Interface{MAC: "02:00:00:00:00:02", Private: addrs("10.0.2.9", "10.0.2.3", "2001:db8::1")},
				Interface{MAC: "02:00:00:00:00:03", Card: 1})
		})
		g.get("/latest/user-data").says("\x1f\x8b\n")
		g.get("/latest/dynamic/instance-identity/document").is(200, `"region": "eu-west-1"`, `"privateIp": "10.0.1.5"`, `"kernelId": null`)
		g.get("/latest/dynamic/instance-identity/").says("document\npkcs7\nrsa2048\nsignature")
		meta := g.under("/latest/meta-data/")
		meta.get("").is(200, "\nplacement/\n", "\npublic-keys/\n")
		meta.get("instance-life-cycle").says("spot")
		meta.get("tags/instance").says("env\nteam")
		meta.get("tags/instance/team").says("core")
		meta.get("public-keys/").says("0=deploy")
		meta.get("public-keys/0/openssh-key").is(200, "ssh-ed25519 ")
		macs := meta.under("network/interfaces/macs/")
		macs.get("").says("02:00:00:00:00:03/\n02:00:00:00:00:02/\n02:aa:bb:cc:dd:01/")
		macs.get("02:aa:bb:cc:dd:01/ipv4-associations/203.0.113.5").says("10.0.1.5")
		macs.get("02:00:00:00:00:02/local-ipv4s").says("10.0.2.9\n10.0.2.3")
		macs.get("02:00:00:00:00:02/ipv6s").says("2001:db8::1")
		macs.get("02:00:00:00:00:02/device-number").says("1")
		macs.get("02:00:00:00:00:03/device-number").says("0")
		macs.get("02:00:00:00:00:03/network-card").says("1")
		macs.get("02:00:00:00:00:03/local-ipv4s").is(404)

		s.Update(func(m *Machine) { *m = Machine{AWS: AWSSettings{AllowIMDSv1: true, TagsHidden: true}} })
		for _, path := range []string{"tags/instance", "public-keys/", "iam/security-credentials/", "local-ipv4"} {
			meta.get(path).is(404, "404 - Not Found")
		}
		g.get("/latest/user-data").is(404)
	})
}

func TestAWSCredentials(t *testing.T) {
	inBubble(t, NewAWS, func(t *testing.T, s *Server, g guest) {
		roles := awsSession(g, "21600").under("iam/security-credentials/")
		roles.get("").says("node-role")
		roles.get("other").is(404)
		first := roles.get("node-role").is(200, `"Code":"Success"`, `"Expiration":"2000-01-01T06:00:00Z"`)
		time.Sleep(6*time.Hour - 5*time.Minute - time.Second)
		roles.get("node-role").says(first.body)
		time.Sleep(time.Second)
		second := roles.get("node-role").field("AccessKeyId")
		equal(t, "renewed", second != first.field("AccessKeyId"), true)
		s.RotateCredentials()
		equal(t, "rotated", roles.get("node-role").field("AccessKeyId") != second, true)
		s.Update(func(m *Machine) { m.CredentialLifetime = -time.Hour })
		roles.get("node-role").is(200, `"Expiration":"2000-01-01T04:55:00Z"`)
	})
}

func TestAWSEvents(t *testing.T) {
	bothWays(t, NewAWS, func(t *testing.T, s *Server, g guest) {
		g = awsSession(g, "600")
		g.get("events/maintenance/scheduled").says("[]")
		for _, tt := range []struct{ code, path, want string }{
			{"stop", "spot/instance-action", `{"action":"stop","time":"2026-03-08T02:00:00Z"}`},
			{"rebalance", "events/recommendations/rebalance", `{"noticeTime":"2026-03-08T02:00:00Z"}`},
			{"Warmed:Novel", "autoscaling/target-lifecycle-state", "Warmed:Novel"},
		} {
			g.get(tt.path).is(404)
			publish(t, s, Event{Code: tt.code})
			id := publish(t, s, Event{Code: tt.code, NotBefore: eighthOfMarch})
			g.get(tt.path).says(tt.want)
			s.Withdraw(id)
			g.get(tt.path).is(404)
		}

		publish(t, s, Event{ID: "a", Code: "system-reboot"})
		publish(t, s, Event{ID: "b", Code: "novel-work", State: "canceled"})
		publish(t, s, Event{ID: "a", Code: "instance-stop", NotBefore: eighthOfMarch})
		r := g.get("events/maintenance/scheduled").is(200, `[{"Code":"instance-stop"`, `"NotBefore":"8 Mar 2026 02:00:00 GMT"`)
		r.lacks("NotAfter")
		equal(t, "events", strings.Count(r.body, "EventId"), 2)
		g.get("events/maintenance/history").is(200, "[Canceled]", "novel-work").lacks("instance-stop")
	})
}
