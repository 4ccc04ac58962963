package handler

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

const (
	// recordVersion changes only when an older release would misread the record. A
	// new key needs no new version, since unknown keys are ignored.
	recordVersion = 1
	// maxRecordSize leaves room for several feeds that each list as many events as
	// the client accepts.
	maxRecordSize = 1 << 20
)

// A record lists the pending events that have been drained for. It is replaced
// whole, and never changed in place.
type record map[key]entry

type entry struct {
	Feed      string `json:"feed"`
	ID        string `json:"id"`
	NotBefore string `json:"not_before,omitempty"` // by the cloud's clock
	BootID    string `json:"boot_id,omitempty"`    // of the last boot before the event's time
}

// recordJSON is a record as it is stored.
type recordJSON struct {
	Version int     `json:"version"`
	Drained []entry `json:"drained"`
}

func newEntry(e imds.Event, bootID string) entry {
	n := entry{Feed: e.Feed, ID: e.ID, BootID: bootID}
	if !e.NotBefore.IsZero() {
		n.NotBefore = e.NotBefore.UTC().Format(time.RFC3339)
	}
	return n
}

func (r record) encode() ([]byte, error) {
	entries := slices.AppendSeq([]entry{}, maps.Values(r))
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(cmp.Compare(a.Feed, b.Feed), cmp.Compare(a.ID, b.ID)) })
	data, err := json.Marshal(recordJSON{Version: recordVersion, Drained: entries})
	return append(data, '\n'), err
}

// decodeRecord reads what a store holds. No data is an empty record.
func decodeRecord(data []byte) (record, error) {
	if len(data) == 0 {
		return nil, nil
	}
	if len(data) > maxRecordSize {
		return nil, fmt.Errorf("%w: the record is over the limit of %d bytes", imds.ErrMalformed, maxRecordSize)
	}
	var stored recordJSON
	err := json.Unmarshal(data, &stored)
	switch {
	case stored.Version > recordVersion: // Its other keys may have other types, so this comes first.
		return nil, fmt.Errorf("%w: the record has version %d, and this release reads only %d", imds.ErrMalformed, stored.Version, recordVersion)
	case err != nil:
		return nil, fmt.Errorf("%w: the record is damaged: %w", imds.ErrMalformed, err)
	case stored.Version != recordVersion:
		return nil, fmt.Errorf("%w: the record has no version", imds.ErrMalformed)
	}
	r := make(record, len(stored.Drained))
	for _, e := range stored.Drained {
		r[key{e.Feed, e.ID}] = e
	}
	return r, nil
}
