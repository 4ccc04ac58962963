// Probe detects the cloud, and prints the machine's identity, addresses and
// pending events.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/imds"
)

func main() {
	if err := probe(context.Background(), os.Stdout, nil); err != nil {
		log.Fatal(err)
	}
}

func probe(ctx context.Context, out io.Writer, opts *imds.Options) error {
	client, err := cloudmeta.Detect(ctx, opts)
	if err != nil {
		return err
	}
	defer client.Close()

	in, err := client.Instance(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "cloud: %s\nid: %s\ntype: %s\nzone: %s\n", in.Cloud, in.ID, in.Type, in.Zone)

	// Network and Events can return a partial result along with an error.
	network, networkErr := client.Network(ctx)
	for _, a := range network.Addresses {
		fmt.Fprintf(out, "address: %s public=%t\n", a.IP, a.Public)
	}
	events, err := client.Events(ctx, nil)
	for _, e := range events {
		fmt.Fprintf(out, "event: %s id=%s\n", e.Kind, e.ID)
	}
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		fmt.Fprintln(out, "events: not available here")
		err = nil
	case err == nil && len(events) == 0: // after an error, an empty list does not mean "none"
		fmt.Fprintln(out, "events: none")
	}
	return errors.Join(networkErr, err)
}
