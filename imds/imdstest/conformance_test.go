package imdstest

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/imds"
)

func TestAProviderMayLackAnyRead(t *testing.T) {
	userData := func(ctx context.Context, conn *imds.Conn) ([]byte, error) {
		return imds.Fetch(ctx, conn, imds.Request{Path: "/"}, func(r *imds.Response) ([]byte, error) { return r.Body, nil })
	}
	check := func(source imds.Source) error {
		return TestProvider(func() (imds.Provider, *Server) { return imds.Provider{Cloud: "small", Source: source}, hello() })
	}
	synctest.Test(t, func(t *testing.T) {
		assert.NoError(t, check(imds.Source{UserData: userData}))
		assert.ErrorContains(t, check(imds.Source{}), "supports none of the reads")
	})
}
