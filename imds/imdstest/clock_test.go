package imdstest

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cloudmeta/cloudmeta/imds"
)

func TestDateHeader(t *testing.T) {
	for _, create := range []func() *Server{NewAWS, NewAzure, NewGCP, NewOpenStack, hello} {
		bothWays(t, create, func(t *testing.T, s *Server, g guest) {
			s.Inject(Fault{Effect: HTML(), Skip: 1, Count: 1})
			for _, offset := range []time.Duration{0, time.Hour, -time.Hour} {
				s.Update(func(m *Machine) { m.ClockOffset = offset })
				before := time.Now().Truncate(time.Second)
				date, err := http.ParseTime(g.get("/").header.Get("Date"))
				require.NoError(t, err)
				assert.WithinRange(t, date.Add(-offset), before, time.Now())
			}
			s.Update(func(m *Machine) { m.NoDate = true })
			r := g.get("/")
			require.NoError(t, r.err)
			assert.NotContains(t, r.header, "Date")
		})
	}
}

func TestDateIsThatOfTheAnswer(t *testing.T) {
	inBubble(t, hello, func(t *testing.T, s *Server, g guest) {
		s.Inject(Fault{Effect: Delay(time.Minute)})
		assert.Equal(t, "Sat, 01 Jan 2000 00:01:00 GMT", g.get("/").header.Get("Date"))
	})
}

func TestWrappedHandlerKeepsItsOwnDate(t *testing.T) {
	dated := func() *Server {
		return Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Date", "its own") }))
	}
	bothWays(t, dated, func(t *testing.T, _ *Server, g guest) {
		assert.Equal(t, "its own", g.get("/").header.Get("Date"))
	})
}

// The fake clock starts at midnight on 1 January 2000.
func TestClockOffsetMovesWrittenTimes(t *testing.T) {
	skew := func(s *Server) {
		s.Update(func(m *Machine) { m.ClockOffset, m.AWS.AllowIMDSv1 = time.Hour, true })
	}
	inBubble(t, NewAWS, func(t *testing.T, s *Server, g guest) {
		publish(t, s, Event{Code: "terminate", NotBefore: time.Now().Add(time.Minute)})
		publish(t, s, Event{Code: "system-reboot"})
		skew(s)
		g = g.under("/latest/meta-data/")
		g.get("spot/instance-action").is(200, "2000-01-01T01:01:00Z")
		g.get("events/maintenance/scheduled").is(200, "15 Jan 2000 01:00:00 GMT").lacks("NotAfter")
		g.get("iam/security-credentials/node-role").is(200, `"LastUpdated":"2000-01-01T01:00:00Z"`, `"Expiration":"2000-01-01T07:00:00Z"`)
	})
	inBubble(t, NewAzure, func(t *testing.T, s *Server, g guest) {
		skew(s)
		publish(t, s, Event{Code: "Preempt"})
		g = azureGuest(g)
		g.get("scheduledevents?api-version=2020-07-01").is(200, "Sat, 01 Jan 2000 01:00:30 GMT")
		g.get("identity/oauth2/token?api-version=2018-02-01&resource=r").
			is(200, `"expires_in":"86400"`, fmt.Sprintf(`"expires_on":"%d"`, time.Now().Add(25*time.Hour).Unix()))
	})
	inBubble(t, NewGCP, func(t *testing.T, s *Server, g guest) {
		skew(s)
		publish(t, s, Event{Code: "STOPPED"})
		publish(t, s, Event{Code: "upcoming-maintenance"})
		g = gcpGuest(g)
		g.get("shutdown-details/?recursive=true").is(200, "2000-01-01T01:00:00Z", `"600"`)
		g.get("upcoming-maintenance").is(200, "2000-01-08T01:00:00Z")
		g.get("service-accounts/default/token").is(200, `"expires_in":3600`)
		jwt := g.get("service-accounts/default/identity?audience=a").is(200).body
		claims, err := base64.RawURLEncoding.DecodeString(strings.Split(jwt, ".")[1])
		require.NoError(t, err)
		assert.Contains(t, string(claims), fmt.Sprintf(`"iat":%d`, time.Now().Add(time.Hour).Unix()))
	})
}

func TestClockOffsetMovesATablesEvents(t *testing.T) {
	create := func() *Server {
		return NewTable(imds.Sample{Events: map[string]func(time.Time) (string, string){
			"preempt": func(at time.Time) (path, body string) { return "/notice", rfc3339(at) },
		}})
	}
	inBubble(t, create, func(t *testing.T, s *Server, g guest) {
		s.Update(func(m *Machine) { m.ClockOffset = time.Hour })
		publish(t, s, Event{Code: "preempt"})
		g.get("/notice").says("2000-01-01T01:02:00Z")
	})
}
