package handler_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/handler"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func Example() {
	// An emulator stands in for the cloud, and has a Spot notice waiting.
	server := imdstest.NewAWS()
	id, _ := server.Preempt(2 * time.Minute)
	client, _ := imds.New(aws.Provider(nil), &imds.Options{Endpoint: "metadata.invalid", Transport: server})
	defer client.Close()

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	h, err := handler.New(client, handler.Options{
		Drain: func(_ context.Context, n handler.Notice) error {
			fmt.Println("drain:", n.Kind, "in", time.Until(n.Deadline).Round(time.Minute))
			server.Withdraw(id)
			return nil
		},
		Restore: func(context.Context) error {
			fmt.Println("restore")
			stop()
			return nil
		},
	})
	if err == nil {
		err = h.Run(ctx)
	}
	if err != nil {
		log.Print(err)
	}
	// Output:
	// drain: preempt in 2m0s
	// restore
}
