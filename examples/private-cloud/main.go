// Private-cloud adds a provider for Nimbus, a made-up cloud with a session token
// and an event feed, and runs it against a copy of that service in memory.
//
// provider.go and about.go are the parts to copy. main_test.go runs the provider
// through imdstest.TestProvider.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func main() {
	server := imdstest.NewTable(about().Sample)
	if _, err := server.Preempt(5 * time.Minute); err != nil {
		log.Fatal(err)
	}
	// The client retries these failures, with no code for that in the provider.
	server.Inject(imdstest.Fault{Path: "/notices", Effect: imdstest.Status(http.StatusServiceUnavailable), Count: 2})
	if err := run(context.Background(), os.Stdout, &imds.Options{Endpoint: "nimbus.invalid", Transport: server}); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, opts *imds.Options) error {
	// The earliest candidate wins a tie.
	client, err := imds.Detect(ctx, append([]imds.Provider{provider()}, cloudmeta.Providers()...), opts)
	if err != nil {
		return err
	}
	defer client.Close()

	in, err := client.Instance(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s: %s in hall %s\n", in.Cloud, in.ID, in.Zone)
	for u, err := range client.Watch(ctx, nil) {
		if err != nil {
			return err
		}
		for _, e := range u.Added {
			fmt.Fprintf(out, "event: %s id=%s\n", e.Kind, e.ID)
		}
		if len(u.Pending) > 0 {
			break
		}
	}
	return nil
}
