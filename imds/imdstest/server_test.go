package imdstest

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func TestMachineSharesNoMemory(t *testing.T) {
	s := NewAzure()
	var kept *Machine
	s.Update(func(m *Machine) { kept = m })
	for _, m := range []Machine{s.Machine(), *kept} {
		clear(m.Tags)
		clear(m.UserData)
		clear(m.SSHKeys)
		clear(m.Identities)
		clear(m.Interfaces[0].Private)
		clear(m.Interfaces[0].Public)
	}
	if diff := cmp.Diff(NewAzure().Machine(), s.Machine(), cmpopts.EquateComparable(addrs("::1")[0])); diff != "" {
		t.Error(diff)
	}
}

func TestPreempt(t *testing.T) {
	for _, tt := range []struct {
		create func() *Server
		read   func(guest) result
		want   string
	}{
		{NewAWS, func(g guest) result { return awsSession(g, "60").get("spot/instance-action") }, `{"action":"terminate","time":"2000-01-01T00:00:07Z"}`},
		{NewAzure, func(g guest) result { return azureGuest(g).get(eventsPath) }, `"EventType":"Preempt","NotBefore":"Sat, 01 Jan 2000 00:00:07 GMT"`},
		{NewGCP, func(g guest) result { return gcpGuest(g).get("preempted") }, "TRUE"},
	} {
		inBubble(t, tt.create, func(t *testing.T, s *Server, g guest) {
			if _, err := s.Preempt(7 * time.Second); err != nil {
				t.Fatal(err)
			}
			tt.read(g).is(200, tt.want)
		})
	}
}

func TestPublishRejects(t *testing.T) {
	_, err := NewOpenStack().Preempt(0)
	equal(t, "OpenStack unsupported", errors.Is(err, errors.ErrUnsupported), true)
	_, err = hello().Publish(Event{Code: "Reboot"})
	equal(t, "Wrap unsupported", errors.Is(err, errors.ErrUnsupported), true)
	_, err = NewAWS().Publish(Event{Code: "stop", Resources: []string{"other"}})
	equal(t, "Resources unsupported", errors.Is(err, errors.ErrUnsupported), true)
	_, err = NewAzure().Publish(Event{})
	equal(t, "no code failed", err != nil, true)
}

func TestRequestLog(t *testing.T) {
	inBubble(t, hello, func(t *testing.T, s *Server, g guest) {
		s.Inject(Fault{Effect: Refuse(), Count: 1})
		g.get("/refused")
		g.with("Mine", "yes").do("PUT", "/a%20b?c=d", "")
		s.Requests()[1].Query.Set("c", "edited")
		want := []Request{
			{Time: time.Now(), Method: "GET", Path: "/refused"},
			{Time: time.Now(), Method: "PUT", Path: "/a b", Query: map[string][]string{"c": {"d"}}, Header: http.Header{"Mine": {"yes"}}, Status: 200},
		}
		if diff := cmp.Diff(want, s.Requests(), cmpopts.EquateEmpty()); diff != "" {
			t.Error(diff)
		}
		s.ClearRequests()
		equal(t, "requests after clearing", len(s.Requests()), 0)
	})
}

func TestStateStaysBoundedForAWeek(t *testing.T) {
	inBubble(t, NewAWS, func(t *testing.T, s *Server, g guest) {
		const minutes = 7 * 24 * 60
		for i := range minutes {
			s.Inject(Fault{Effect: Hang(), Path: "/never", For: time.Second})
			putToken(g.with("Minute", strconv.Itoa(i)), "300").is(200)
			time.Sleep(time.Minute)
		}
		log := s.Requests()
		equal(t, "requests", len(log), 10_000)
		equal(t, "oldest", log[0].Header.Get("Minute"), strconv.Itoa(minutes-10_000))
		equal(t, "newest", log[len(log)-1].Header.Get("Minute"), strconv.Itoa(minutes-1))
		if tokens, faults := len(s.sessions.expiry), len(s.faults); tokens > 50 || faults > 1 {
			t.Errorf("%d tokens and %d faults are kept", tokens, faults)
		}
	})
}

func BenchmarkRoundTrip(b *testing.B) {
	aws := NewAWS()
	aws.Update(func(m *Machine) { m.AWS.AllowIMDSv1 = true })
	for _, bb := range []struct {
		name, path string
		server     *Server
	}{
		{"aws", "/latest/meta-data/spot/instance-action", aws},
		{"gcp", "/computeMetadata/v1/instance/preempted", NewGCP()},
		{"openstack", "/openstack/latest/meta_data.json", NewOpenStack()},
	} {
		b.Run(bb.name, func(b *testing.B) {
			req := httptest.NewRequest(http.MethodGet, bb.path, nil)
			req.Header.Set("Metadata-Flavor", "Google")
			b.ReportAllocs()
			for b.Loop() {
				resp, err := bb.server.RoundTrip(req)
				if err != nil {
					b.Fatal(err)
				}
				_, _ = io.Copy(io.Discard, resp.Body)
				resp.Body.Close()
			}
		})
	}
}
