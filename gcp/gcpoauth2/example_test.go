package gcpoauth2_test

import (
	"fmt"
	"log"

	"github.com/cloudmeta/cloudmeta/gcp"
	"github.com/cloudmeta/cloudmeta/gcp/gcpoauth2"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func ExampleNewTokenSource() {
	// On GCP, pass nil options in place of the emulator.
	client, err := imds.New(gcp.Provider(nil), &imds.Options{Transport: imdstest.NewGCP()})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	// Give the source to oauth2.NewClient, or to a Google client through
	// option.WithTokenSource.
	source := gcpoauth2.NewTokenSource(client, nil)
	token, err := source.Token()
	fmt.Println(token.Valid(), err)
	// Output: true <nil>
}
