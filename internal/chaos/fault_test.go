package chaos

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

// A form is a kind of false answer that could pass for a true one somewhere.
type form int

const (
	notFound form = 1 << iota
	empty
	blank
	hollow // {}
	junk   // an error document or half of a document, with status 200
)

const (
	errorDocument = `{"error":"the backend is restarting"}`
	halfDocument  = `{"Events":[{"EventId":"`
)

func formOf(status int, body string) form {
	switch {
	case status == http.StatusNotFound:
		return notFound
	case status != http.StatusOK:
		return 0
	}
	return forms[body]
}

var forms = map[string]form{"": empty, "\n": blank, "{}": hollow, errorDocument: junk, halfDocument: junk}

// A fault is one spell of trouble. It ends when its count is used up, or after
// its time.
type fault struct {
	name string
	imdstest.Fault
	form form
	// lag holds back an answer that has been written, so that it is out of date
	// when it arrives. The wire does this, since the emulator cannot.
	lag        time.Duration
	retryAfter time.Duration
	revokes    bool
	// slowBy is set on a fault that leaves the service healthy, but slow. It is the
	// longest that a reply should take.
	slowBy time.Duration
	// aftermath is how long the service may stay unwell once the fault has ended.
	aftermath time.Duration
	// answers is set if the fault gives an HTTP answer at once.
	answers bool
}

func (f *fault) String() string {
	text := fmt.Sprintf("%s on %q for %v", f.name, strings.TrimSpace(f.Method+" "+f.Path), f.For)
	if f.Skip+f.Every+f.Count > 0 {
		text += fmt.Sprintf(" (skip %d, every %d, count %d)", f.Skip, f.Every, f.Count)
	}
	return text
}

// fault also returns a call that would meet it.
func (d dice) fault(c *cloud) (*fault, op) {
	f, aim := d.effect(c), target{op: pick(d, c.ops...)}
	f.For = d.pickSpan(300*time.Millisecond, 3*time.Second, 12*time.Second, 40*time.Second)
	switch d.IntN(5) {
	case 0, 1:
		aim = pick(d, c.targets...)
	case 2:
		if len(c.feeds) > 0 {
			aim = target{pick(d, c.feeds[0], pick(d, c.feeds...)).path, opEvents}
		}
	}
	f.Path = aim.path
	switch d.IntN(5) {
	case 0:
		f.Skip, f.Count = d.IntN(4), 1+d.IntN(5)
	case 1:
		f.Every = pick(d, 2, 3, 10)
	}
	switch f.name {
	case "endless body":
		f.Count = 1 + d.IntN(3) // each costs 2 MiB of real work
	case "hop limit":
		f.Path = awsTokenPath
	case "lag":
		f.name, f.Skip, f.Count = fmt.Sprint("lag ", f.lag), 0, 0
	}
	return f, aim.op
}

func (d dice) effect(c *cloud) *fault {
	with := func(name string, e imdstest.Effect) *fault {
		return &fault{name: name, Fault: imdstest.Fault{Effect: e}}
	}
	kinds := 23
	if c == onAWS {
		kinds += 3
	}
	switch d.IntN(kinds) {
	case 0, 1:
		return with("hang", imdstest.Hang())
	case 2:
		wait := d.pickSpan(time.Second, maxDelay)
		return with(fmt.Sprint("delay ", wait), imdstest.Delay(wait))
	case 3, 4:
		return &fault{name: "lag", lag: d.pickSpan(time.Second, 4*time.Second)}
	case 5, 6:
		code := pick(d, 408, 410, 500, 502, 503)
		f := with(fmt.Sprint("status ", code), imdstest.Status(code))
		f.answers = true
		return f
	case 7, 19, 20:
		code := pick(d, 400, 401, 403, 405)
		f := with(fmt.Sprint("status ", code), imdstest.Status(code))
		f.revokes = code == http.StatusUnauthorized
		return f
	case 8:
		return status404()
	case 9:
		wait := pick(d, 0, time.Second, 3*time.Second, 30*time.Second)
		f := with(fmt.Sprint("429, retry after ", wait), imdstest.Throttle(wait))
		f.retryAfter = wait
		return f
	case 10:
		return with("reset", imdstest.Reset())
	case 11:
		return with("refuse", imdstest.Refuse())
	case 12:
		return with("black hole", imdstest.Blackhole())
	case 13:
		return with("cut off", imdstest.CutOff())
	case 14:
		return with("web page", imdstest.HTML())
	case 15, 16, 21, 22:
		body := pick(d, "", "", "\n", "{}", errorDocument, halfDocument)
		f := with(fmt.Sprintf("200 with %q", body), imdstest.Respond(http.StatusOK, body))
		f.form, f.answers = forms[body], true
		return f
	case 17:
		return with("endless body", imdstest.Endless())
	case 18:
		return with("redirect", imdstest.Redirect("http://elsewhere.invalid/"))
	case 23:
		f := with("revoke on arrival", imdstest.RevokeToken())
		f.revokes = true
		return f
	}
	return with("hop limit", imdstest.HopLimit())
}

func status404() *fault {
	return &fault{name: "status 404", Fault: imdstest.Fault{Effect: imdstest.Status(http.StatusNotFound)}, form: notFound}
}

// outage returns a fault on every path. Half of them are a 404, as from a proxy
// that has lost its routes, since that is the one that looks like good news.
func (d dice) outage(c *cloud) *fault {
	if d.oneIn(2) {
		f := status404()
		f.Method = pick(d, "", http.MethodGet)
		return f
	}
	f, _ := d.fault(c)
	if f.name != "hop limit" {
		f.Path = ""
	}
	return f
}

const maxDelay = 8 * time.Second
