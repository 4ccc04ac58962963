package main

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
			server := imdstest.NewTable(about().Sample)
			_, err := server.Preempt(5 * time.Minute)
			require.NoError(t, err)
			return provider(), server
		})
		assert.NoError(t, err)
	})
}

// The conformance check cannot know the format, so odd entries are tested here.
func TestOddNotices(t *testing.T) {
	sample := about().Sample
	sample.Paths["/nimbus/v1/notices"] = `{"notices": [7, {"id": "n-8", "action": "melt", "at": 0}]}`
	server := imdstest.NewTable(sample)
	defer server.Close()
	client, err := imds.New(provider(), &imds.Options{Transport: server})
	require.NoError(t, err)
	defer client.Close()

	events, err := client.Events(t.Context(), nil)
	assert.ErrorIs(t, err, imds.ErrMalformed)
	require.Len(t, events, 1, "the readable notice should be delivered")
	assert.Equal(t, imds.KindOther, events[0].Kind)
	assert.True(t, events[0].Due(0), "a notice with no readable time should be due")
}
