package cloudmeta_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func ExampleDetect() {
	// The emulator stands in for a cloud. On a real machine, pass nil options.
	opts := &imds.Options{Endpoint: "emulator", Transport: imdstest.NewGCP()}

	client, err := cloudmeta.Detect(context.Background(), opts)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	instance, err := client.Instance(context.Background())
	fmt.Println(instance.Cloud, instance.Name, instance.Zone, err)
	// Output: gcp web-1 europe-west4-a <nil>
}
