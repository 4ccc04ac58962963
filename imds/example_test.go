package imds_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func ExampleNew() {
	// The emulator stands in for EC2. On an instance, pass nil options.
	client, err := imds.New(aws.Provider(nil), &imds.Options{Transport: imdstest.NewAWS()})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	instance, err := client.Instance(context.Background())
	fmt.Println(instance.Kubernetes.ProviderID, err)
	keys, err := client.Credentials(context.Background(), nil)
	fmt.Println(keys.Identity, keys.SecretAccessKey, err)
	// Output:
	// aws:///eu-west-1b/i-0123456789abcdef0 <nil>
	// node-role [redacted] <nil>
}

func ExampleClient_Watch() {
	server := imdstest.NewAWS()
	_, _ = server.Preempt(2 * time.Minute)
	client, err := imds.New(aws.Provider(nil), &imds.Options{Transport: server})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	for u, err := range client.Watch(context.Background(), &imds.WatchOptions{Resync: 5 * time.Second}) {
		if err != nil {
			return // cancelled, closed or unsupported
		}
		// u.Err would say that some feed's state is unknown. That is not an event.
		for _, e := range u.Pending {
			if e.Kind.Disruptive() && e.Due(10*time.Minute) {
				fmt.Println("drain for", e.ID)
				return
			}
		}
	}
	// Output: drain for spot-terminate
}

func ExampleError() {
	server := imdstest.NewAWS()
	server.Update(func(m *imdstest.Machine) { m.Identities = nil })
	client, err := imds.New(aws.Provider(nil), &imds.Options{Transport: server})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	_, err = client.Credentials(context.Background(), nil)
	var e *imds.Error
	if errors.Is(err, imds.ErrNoIdentity) && errors.As(err, &e) {
		fmt.Println(e.Status, e.Hint)
	}
	// Output: 404 attach an instance profile with an IAM role
}
