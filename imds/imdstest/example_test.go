package imdstest_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

// awaitEviction is the handler under test.
func awaitEviction(ctx context.Context, client *imds.Client) (imds.Event, error) {
	for u, err := range client.Watch(ctx, nil) {
		if err != nil {
			return imds.Event{}, err
		}
		for _, e := range u.Pending {
			if e.Kind.Disruptive() {
				return e, nil
			}
		}
	}
	return imds.Event{}, ctx.Err()
}

// This tests that a handler gets its notice from a service that is misbehaving.
// In a test, run it inside testing/synctest.Test, and the waits take no time.
func Example() {
	server := imdstest.NewAWS()
	server.Inject(imdstest.Fault{Effect: imdstest.RevokeToken(), Path: "spot", Count: 1})
	server.Inject(imdstest.Fault{Effect: imdstest.Status(503), Path: "spot", Count: 1})
	if _, err := server.Preempt(2 * time.Minute); err != nil {
		log.Fatal(err)
	}
	client, err := imds.New(aws.Provider(nil), &imds.Options{Transport: server})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	event, err := awaitEviction(context.Background(), client)
	fmt.Println(event.Kind, err)
	// Output: preempt <nil>
}
