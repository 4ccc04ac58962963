package main

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func Example() {
	main()
	// Output:
	// nimbus: vm-42 in hall b
	// event: preempt id=n-7
}

func TestConformance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := imdstest.TestProvider(func() (imds.Provider, *imdstest.Server) {
			return provider(), imdstest.Wrap(newService())
		})
		if err != nil {
			t.Error(err)
		}
	})
}

// The conformance check cannot know the format, so odd entries are tested here.
func TestOddNotices(t *testing.T) {
	server := imdstest.Wrap(newService())
	defer server.Close()
	server.Inject(imdstest.Fault{Path: "/notices", Effect: imdstest.Respond(200, `{"notices": [7, {"id": "n-8", "action": "melt", "at": 0}]}`)})
	client, err := imds.New(provider(), &imds.Options{Transport: server})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	events, err := client.Events(t.Context(), nil)
	if !errors.Is(err, imds.ErrMalformed) || len(events) != 1 || events[0].Kind != imds.KindOther || !events[0].Due(0) {
		t.Errorf("got %+v, %v; want the readable notice, due, beside ErrMalformed", events, err)
	}
}
