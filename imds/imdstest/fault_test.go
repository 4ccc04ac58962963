package imdstest

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func hello() *Server {
	return Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello!") }))
}

func TestEffects(t *testing.T) {
	bothWays(t, NewGCP, func(t *testing.T, s *Server, g guest) {
		under := func(e Effect, g guest) result {
			defer s.Inject(Fault{Effect: e, Path: "/name"})()
			return gcpGuest(g).get("name")
		}
		under(Effect{}, g).says("web-1")
		under(Delay(time.Millisecond), g).says("web-1")
		under(Status(503), g).is(503, "Error 503")
		under(Status(42), g).is(500, "status 42")
		under(Respond(204, "dropped"), g).is(204)
		under(Empty(), g).says("")
		equal(t, "Retry-After", under(Throttle(2500*time.Millisecond), g).is(429).header.Get("Retry-After"), "3")
		equal(t, "Retry-After", under(Throttle(0), g).is(429).header.Get("Retry-After"), "")
		equal(t, "flavor", under(Respond(200, "{"), g).says("{").header.Get("Metadata-Flavor"), "Google")
		equal(t, "flavor", under(HTML(), g).is(200, "<html>").header.Get("Metadata-Flavor"), "")
		equal(t, "Location", under(Redirect("/elsewhere"), g).is(307).header.Get("Location"), "/elsewhere")
		equal(t, "endless bytes", len(under(Endless(), g).is(200).body), readLimit)
		if r := under(CutOff(), g); r.body != "we" || !errors.Is(r.err, io.ErrUnexpectedEOF) {
			t.Errorf("CutOff: body %q, error %v", r.body, r.err)
		}
		for _, e := range []Effect{Reset(), Refuse()} {
			if r := under(e, g); r.err == nil || errors.Is(r.err, context.DeadlineExceeded) {
				t.Errorf("%v: error %v, want a broken connection", e, r.err)
			}
		}
		for _, e := range []Effect{Hang(), Blackhole()} {
			if r := under(e, g.within(20*time.Millisecond)); !errors.Is(r.err, context.DeadlineExceeded) {
				t.Errorf("%v: error %v, want the deadline", e, r.err)
			}
		}
	})
}

func TestFaultSchedules(t *testing.T) {
	four, five := Status(400), Status(500)
	for _, tt := range []struct {
		name   string
		faults []Fault
		want   string // each status's first digit, a second apart
	}{
		{"always", []Fault{{Effect: five}}, "55555555"},
		{"skip and count", []Fault{{Effect: five, Skip: 2, Count: 3}}, "22555222"},
		{"every", []Fault{{Effect: five, Every: 3}}, "22522522"},
		{"all three", []Fault{{Effect: five, Skip: 1, Every: 2, Count: 2}}, "22525222"},
		{"window", []Fault{{Effect: five, After: 2 * time.Second, For: 3 * time.Second}}, "22555222"},
		{"count in a window", []Fault{{Effect: five, After: 2 * time.Second, Count: 1}}, "22522222"},
		{"in turn", []Fault{{Effect: five, Count: 2}, {Effect: four, Count: 1}}, "55422222"},
		{"passed on", []Fault{{Effect: five, Every: 2}, {Effect: four, Count: 2}}, "45452525"},
		{"exempt", []Fault{{Path: "/b"}, {Effect: five}}, "22222222"},
		{"no match", []Fault{{Effect: five, Method: "PUT"}, {Effect: five, Path: "q"}}, "22222222"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			inBubble(t, hello, func(t *testing.T, s *Server, g guest) {
				for _, f := range tt.faults {
					s.Inject(f)
				}
				got := ""
				for range tt.want {
					got += string(rune('0' + g.get("/a/b?q").status/100))
					time.Sleep(time.Second)
				}
				equal(t, "statuses", got, tt.want)
			})
		})
	}
}

func TestHungRequestOutlivesHealButNotClose(t *testing.T) {
	inBubble(t, hello, func(t *testing.T, s *Server, g guest) {
		s.Inject(Fault{Effect: Hang(), Count: 1})
		s.Inject(Fault{Effect: Blackhole()})
		hung := g.start("/")
		synctest.Wait()
		dialing := g.start("/")
		synctest.Wait()
		s.Heal()
		g.get("/").says("hello!")
		time.Sleep(time.Second)
		s.DropConnections()
		time.Sleep(time.Second)
		s.Close()
		for _, r := range []result{(<-hung).after(time.Second), (<-dialing).after(2 * time.Second), g.get("/").after(0)} {
			if r.err == nil {
				t.Errorf("status %d, want an error", r.status)
			}
		}
	})
}

func TestQueueServesInTurn(t *testing.T) {
	inBubble(t, hello, func(t *testing.T, s *Server, g guest) {
		s.Inject(Fault{Effect: Queue(5 * time.Second), After: time.Minute, Count: 1})
		s.Inject(Fault{Effect: Queue(time.Second)})
		first := g.start("/")
		synctest.Wait()
		abandoned := g.within(time.Millisecond).start("/")
		synctest.Wait()
		g.get("/").says("hello!").after(3 * time.Second)
		(<-first).says("hello!").after(time.Second)
		equal(t, "the error of the abandoned request", (<-abandoned).err, context.DeadlineExceeded)

		time.Sleep(time.Minute)
		stalled := g.start("/")
		synctest.Wait()
		g.get("/").says("hello!").after(6 * time.Second)
		(<-stalled).says("hello!").after(5 * time.Second)
	})
}

func TestHeldLongPollLeavesTheQueue(t *testing.T) {
	inBubble(t, NewGCP, func(t *testing.T, s *Server, g guest) {
		s.Inject(Fault{Effect: Queue(time.Second)})
		held := gcpGuest(g).start("preempted?wait_for_change=true")
		synctest.Wait()
		gcpGuest(g).get("name").says("web-1").after(2 * time.Second)
		publish(t, s, Event{Code: "preempted"})
		(<-held).says("TRUE").after(2 * time.Second)
	})
}

func TestHealEmptiesTheQueue(t *testing.T) {
	inBubble(t, hello, func(_ *testing.T, s *Server, g guest) {
		s.Inject(Fault{Effect: Queue(time.Hour)})
		g.within(time.Second).get("/")
		s.Heal()
		s.Inject(Fault{Effect: Queue(time.Second)})
		g.get("/").says("hello!").after(time.Second)
	})
}
