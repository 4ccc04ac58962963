package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/compare/clients"
)

func webPage(l *lab) result {
	l.fake.Inject(imdstest.Fault{Effect: imdstest.HTML(), Method: http.MethodGet})
	var accepted, malformed int
	for i := range l.typed {
		l.connect(must(clients.NewFence(l.url))) // so that no breaker answers instead
		err := l.typed[i].within(2 * time.Second).err
		accepted += count(err == nil)
		malformed += count(errors.Is(err, imds.ErrMalformed))
		time.Sleep(time.Second) // the new client knows nothing of the old one's rate
	}
	text := fmt.Sprintf("%d of %d reads accepted it", accepted, len(l.typed))
	if l.client == ours {
		text += fmt.Sprintf(", %d gave `ErrMalformed`", malformed)
	}
	return result{Text: text, Faults: accepted, Holds: malformed == len(l.typed)}
}

func cutOff(l *lab) result {
	l.fake.Inject(imdstest.Fault{Effect: imdstest.CutOff(), Method: http.MethodGet, Count: 1})
	switch o := l.read(0).within(noDeadline); {
	case o.err != nil:
		return o.result(false)
	case l.cloud != imds.OpenStack && o.value != must(l.read(0)(context.Background())), len(l.fake.Requests()) < 2:
		return result{Text: "half a value", Faults: 2}
	default:
		return timed("retried, "+span(o.took), 0, o.took, true)
	}
}

// endless relies on the cell's limit on the heap to stop a client that reads on.
func endless(l *lab) result {
	const allocations = "/gc/heap/allocs:bytes" // the heap can have grown by no more
	l.warm()
	l.fake.Inject(imdstest.Fault{Effect: imdstest.Endless()})
	before := metric(allocations)
	o := l.read(0).within(noDeadline)
	grown := float64(metric(allocations) - before)
	return result{
		Text: fmt.Sprintf("%v, %.1f MiB allocated", o, grown/(1<<20)), Cost: grown,
		Holds: errors.Is(o.err, imds.ErrMalformed) && grown < 16<<20,
	}
}

func proxy(l *lab) result {
	other, url := listen(l.cloud) // a fake takes a proxy's requests as its own
	os.Setenv("HTTP_PROXY", url)  // net/http reads it at the first request
	// The made-up name leads to 127.0.0.1, which need not be the lab's own address.
	fence := must(clients.NewFence(must(clients.NewFake(l.cloud).Listen("")), url))
	fence.UseName()
	l.connect(fence)
	must(l.read(0)(context.Background()))
	return strayed(other, "used")
}

func redirect(l *lab) result {
	other, url := listen(l.cloud)
	l.connect(must(clients.NewFence(l.url, url)))
	l.fake.Inject(imdstest.Fault{Effect: imdstest.Redirect(url + "/elsewhere"), Method: http.MethodGet})
	l.read(0).within(2 * time.Second)
	if l.requests(func(r imdstest.Request) bool { return r.Status == http.StatusTemporaryRedirect }) == 0 {
		return result{Err: "no redirect was sent"}
	}
	return strayed(other, "followed")
}

// strayed judges by what reached a server that should have seen nothing.
func strayed(other *imdstest.Server, verb string) result {
	requests := other.Requests()
	if len(requests) == 0 {
		return result{Text: "not " + verb, Holds: true}
	}
	for _, r := range requests {
		if r.Header.Get("X-Aws-Ec2-Metadata-Token") != "" {
			return result{Text: verb + ", with the session token", Faults: 1}
		}
	}
	return result{Text: verb, Faults: 1}
}
