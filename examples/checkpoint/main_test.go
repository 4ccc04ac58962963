package main

import (
	"math"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

func TestSavesOnANoticeAndGoesOnFromThere(t *testing.T) {
	t.Setenv("CLOUDMETA_PROVIDER", "aws")
	file := filepath.Join(t.TempDir(), "checkpoint.json")
	require.NoError(t, save(file, progress{Next: 100, Primes: 1000})) // The wrong count shows that it is used.
	server := imdstest.NewAWS()
	tb.Must(server.Preempt(2 * time.Minute))(t)
	ctx, stop := cloudmeta.NotifyContext(tb.Deadline(t, time.Minute), &cloudmeta.NotifyOptions{
		Client: imds.Options{Endpoint: "metadata.invalid", Transport: server},
	})
	defer stop()

	_, err := countPrimes(ctx, file, math.MaxInt64)
	var interruption *cloudmeta.Interruption
	require.ErrorAs(t, err, &interruption)
	saved := tb.Must(load(file))(t)
	assert.ErrorContains(t, tb.Err(countPrimes(t.Context(), file, 10)), "past the limit")

	const primesBelow100 = 25
	limit := saved.Next + 100
	uninterrupted := tb.Must(countPrimes(t.Context(), file+".none", limit))(t)
	assert.Equal(t, uninterrupted-primesBelow100+1000, tb.Must(countPrimes(t.Context(), file, limit))(t))
}
