package handler

import (
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cloudmeta/cloudmeta/imds"
)

func TestARecordHasASizeLimit(t *testing.T) {
	_, err := decodeRecord([]byte(`{"version":1}` + strings.Repeat(" ", maxRecordSize)))
	assert.ErrorIs(t, err, imds.ErrMalformed)
	assert.ErrorContains(t, err, "limit")
}

func TestNoRebootIsOverWithoutBothBootIDs(t *testing.T) {
	e := imds.Event{ID: "event-1", Kind: imds.KindReboot, NotBefore: time.Unix(1, 0), Raw: []byte(`"event-1"`)}
	for boots, want := range map[[2]string]bool{{"a", "b"}: true, {"", "b"}: false, {"a", ""}: false} {
		m := memory{bootID: boots[1], record: record{keyOf(e): newEntry(e, boots[0])}}
		assert.Equal(t, want, m.rebootIsOver(e), "%q", boots)
	}
}

func FuzzRecord(f *testing.F) {
	sample, err := os.ReadFile("testdata/record-v1.json")
	require.NoError(f, err)
	f.Add(sample)
	f.Add([]byte(`{"version":2,"drained":7}`))
	f.Add([]byte(`{"version":1,"drained":[null,{"not_before":"0000-01-01T00:00:00+24:00"}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := decodeRecord(data)
		if err != nil {
			require.ErrorIs(t, err, imds.ErrMalformed)
			require.Empty(t, r)
			return
		}
		encoded, err := r.encode()
		require.NoError(t, err)
		if len(encoded) <= maxRecordSize {
			again, err := decodeRecord(encoded)
			require.NoError(t, err)
			require.True(t, maps.Equal(r, again), "%s", encoded)
		}
	})
}
