package imds_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

const (
	ms     = time.Millisecond
	idPath = "/latest/meta-data/instance-id"
)

// onAWS runs a test on the fake clock. The core is the same on every cloud, and
// AWS uses most of it.
func onAWS(t *testing.T, test func(*testing.T, *imds.Client, *imdstest.Server), edits ...func(*imds.Options)) {
	synctest.Test(t, func(t *testing.T) {
		server := imdstest.NewAWS()
		test(t, tb.Client(t, aws.Provider(nil), server, edits...), server)
	})
}

func always(effect imdstest.Effect) imdstest.Fault { return imdstest.Fault{Effect: effect} }

func codes(events []imds.Event) []string {
	var list []string
	for _, e := range events {
		list = append(list, e.Code)
	}
	return list
}
