package imdstest

import (
	"encoding/base64"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const (
	instancePath = "instance?api-version=2021-02-01"
	eventsPath   = "scheduledevents?api-version=2020-07-01"
	tokenPath    = "identity/oauth2/token?api-version=2018-02-01&resource=https://vault.azure.net"
)

func azureGuest(g guest) guest { return g.with("Metadata", "true").under("/metadata/") }

// paced keeps a guest under the rate limit.
func paced(g guest) func(string) result {
	return func(path string) result {
		time.Sleep(200 * time.Millisecond)
		return g.get(path)
	}
}

func TestAzureHeaders(t *testing.T) {
	bothWays(t, NewAzure, func(_ *testing.T, _ *Server, g guest) {
		g.get("/metadata/"+instancePath).is(400, `{"error":"`)
		g.get("/metadata/"+tokenPath).is(400, "bad_request_102")
		g.with("X-aws-ec2-metadata-token-ttl-seconds", "60").do("PUT", "/latest/api/token", "").is(400)
		g = azureGuest(g)
		g.with("X-Forwarded-For", "10.0.0.1").get(instancePath).is(400)
		g.do("POST", instancePath, "").is(405)
		g.get(instancePath).is(200, `"name":"web_37"`, `"computerName":"web000011"`, `"macAddress":"000D3A11AA22"`,
			`"tagsList":[{"name":"env","value":"test"}`, "/virtualMachineScaleSets/web/virtualMachines/37")
	})
}

func TestAzureVersionsAndPaths(t *testing.T) {
	inBubble(t, NewAzure, func(t *testing.T, s *Server, g guest) {
		get := paced(azureGuest(g))
		get("instance").is(400, `"newest-versions":["2025-04-07","2024-07-17","2024-03-15"]`)
		get("instance?api-version=2020-07-01").is(400)
		get(instancePath + "&api-version=2021-02-01").is(400)
		get("instance?api-version=2019-06-01").lacks("tagsList")
		get("instance/compute/vmSize?api-version=2021-02-01").is(400)
		get("instance/network/interface/0/ipv4/ipAddress/0/privateIpAddress?api-version=2021-02-01&format=text").says("10.2.0.7")
		get("instance/network/interface/1?api-version=2021-02-01").is(404)
		get("scheduledevents?api-version=2021-02-01").is(404)
		get("attested/document?api-version=2020-09-01&nonce=a-b").is(400)
		der, err := base64.StdEncoding.DecodeString(get("attested/document?api-version=2020-09-01&nonce=1234567890").field("signature").(string))
		if err != nil || der[0] != 0x30 || !strings.Contains(string(der), `"nonce":"1234567890"`) {
			t.Errorf("signature = %q, %v; want DER around the nonce", der, err)
		}

		s.Update(func(m *Machine) { m.Azure.NewestVersion = "2019-06-01" })
		get(instancePath).is(400, `"newest-versions":["2019-06-01"`)
		get("versions").is(200, `"2019-06-01"]`)
		get(eventsPath).is(200)
		s.Update(func(m *Machine) { m.Azure.UnavailableVersions = []string{"2020-07-01"} })
		get(eventsPath).is(404)
	})
}

func TestAzureStandardPublicIP(t *testing.T) {
	bothWays(t, NewAzure, func(_ *testing.T, s *Server, g guest) {
		g = azureGuest(g)
		g.get(instancePath).is(200, `"publicIpAddress":"203.0.113.7"`)
		g.get("loadbalancer?api-version=2020-10-01").is(404)
		s.Update(func(m *Machine) { m.Azure.StandardPublicIP = true })
		g.get(instancePath).lacks("203.0.113.7")
		g.get("loadbalancer?api-version=2020-10-01").is(200, `{"frontendIpAddress":"203.0.113.7","privateIpAddress":"10.2.0.7"}`)
	})
}

func TestAzureRateLimits(t *testing.T) {
	inBubble(t, NewAzure, func(t *testing.T, s *Server, g guest) {
		g = azureGuest(g)
		g.get(eventsPath).is(200)
		time.Sleep(999 * time.Millisecond)
		for range 4 {
			g.get(instancePath).is(200)
		}
		s.Inject(Fault{Effect: Throttle(0), Count: 1})
		g.get(eventsPath).is(429)
		time.Sleep(time.Millisecond) // only the first request has left the window
		g.get(eventsPath).is(429)
		g.get(eventsPath).is(429)
		for i, want := range []bool{true, false, true} {
			equal(t, "RateLimited", s.Requests()[5+i].RateLimited, want)
		}

		for range 20 {
			g.get(tokenPath).is(200)
		}
		g.get(tokenPath).is(429, "too_many_requests")

		s.Inject(Fault{Effect: Hang(), Count: 5})
		time.Sleep(time.Second)
		for range 5 {
			g.within(time.Minute).start(tokenPath)
		}
		time.Sleep(2 * time.Second)
		g.get(tokenPath).is(429)
		time.Sleep(time.Minute)
		g.get(tokenPath).is(200)
	})
}

func TestAzureTokens(t *testing.T) {
	inBubble(t, NewAzure, func(t *testing.T, s *Server, g guest) {
		get := paced(azureGuest(g))
		first := get(tokenPath).is(200, `"expires_in":"86400"`, `"expires_on":"946771200"`)
		time.Sleep(23 * time.Hour)
		get(tokenPath).says(first.body)
		equal(t, "token for another resource differs", get(tokenPath+"/").field("access_token") != first.field("access_token"), true)
		get(tokenPath+"/.default").is(400, "invalid_resource")

		a, b := Identity{ClientID: "a", ObjectID: "oa", ResourceID: "/ra"}, Identity{ClientID: "b", ResourceID: "/rb"}
		s.Update(func(m *Machine) { m.Identities = []Identity{a, b} })
		get(tokenPath).is(400, "Multiple user assigned identities exist")
		get(tokenPath+"&client_id=B").is(200, `"client_id":"b"`)
		get(tokenPath+"&object_id=oa").is(200, `"object_id":"oa"`)
		get(tokenPath+"&msi_res_id=/rb").is(200, `"msi_res_id":"/rb"`)
		get(tokenPath+"&mi_res_id=/rb").is(200, `"client_id":"b"`)
		get(tokenPath+"&client_id=a&object_id=oa").is(400, "Only one")
		get(tokenPath+"&client_id=c").is(400, "Identity not found")
		s.Update(func(m *Machine) { m.Identities[0].System, m.Azure.ContainerInstance = true, true })
		get(tokenPath+"&mi_res_id=/rb").is(200, `"client_id":"a"`)
		s.Update(func(m *Machine) { m.Identities = nil })
		get(tokenPath).is(400, `{"error":"invalid_request","error_description":"Identity not found"}`)
	})
}

func TestAzureEvents(t *testing.T) {
	inBubble(t, NewAzure, func(t *testing.T, s *Server, g guest) {
		g = azureGuest(g)
		get := paced(g)
		get(eventsPath).says(`{"DocumentIncarnation":1,"Events":[]}`)
		id := publish(t, s, Event{Code: "Preempt", NotBefore: eighthOfMarch})
		get(eventsPath).is(200, `"DocumentIncarnation":2`, `"Resources":["web_37"]`, `"EventStatus":"Scheduled"`,
			`"NotBefore":"Sun, 08 Mar 2026 02:00:00 GMT"`, `"DurationInSeconds":-1`)
		get("scheduledevents?api-version=2017-08-01").lacks("Preempt")
		get("scheduledevents?api-version=2019-08-01").is(200, "EventSource").lacks("Duration")

		time.Sleep(time.Second)
		g.do("POST", eventsPath, `{"StartRequests":`).is(400)
		g.do("POST", eventsPath, `{"StartRequests":[{"EventId":"`+id+`"},{"EventId":"x"}]}`).is(400)
		equal(t, "approvals after bad requests", len(s.Approved()), 0)
		for range 2 {
			g.do("POST", eventsPath, `{"StartRequests":[{"EventId":"`+id+`"}]}`).is(200)
		}
		equal(t, "Approved", strings.Join(s.Approved(), " "), id)
		time.Sleep(time.Second)
		get(eventsPath).is(200, `"DocumentIncarnation":3`, `"EventStatus":"Started"`, `"NotBefore":""`)

		s.Withdraw(id)
		publish(t, s, Event{Code: "Freeze", Resources: []string{"web_3"}, Duration: 9 * time.Second, ByUser: true})
		get(eventsPath).is(200, `["web_3"]`, `"DurationInSeconds":9`, `"EventSource":"User"`).lacks(id)
	})
}

func TestAzureFirstEventsDelay(t *testing.T) {
	inBubble(t, NewAzure, func(_ *testing.T, s *Server, g guest) {
		g = azureGuest(g)
		s.Update(func(m *Machine) { m.Azure.FirstEventsDelay = 2 * time.Minute })
		g.within(24 * time.Second).get(eventsPath).after(24 * time.Second)
		second := g.start(eventsPath)
		synctest.Wait()
		g.get(instancePath).is(200).after(0)
		(<-second).is(200).after(96 * time.Second)
		g.get(eventsPath).is(200).after(0)
		time.Sleep(25 * time.Hour)
		g.get(eventsPath).is(200).after(2 * time.Minute)
	})
}
