package lru

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestAgreesWithAList(t *testing.T) {
	const limit = 4
	for seed := range 200 {
		var m Map[int]
		var recent []byte // least recently used first
		for _, key := range rapid.SliceOfN(rapid.ByteRange(1, 8), 50, 50).Example(seed) {
			i := slices.Index(recent, key)
			if got := m.Get([]byte{key}); (got != nil) != (i >= 0) || got != nil && *got != int(key) {
				t.Fatalf("seed %d: key %d gives %v, with %v in use", seed, key, got, recent)
			}
			*m.Add([]byte{key}, limit) = int(key)
			if i >= 0 {
				recent = slices.Delete(recent, i, i+1)
			}
			recent = append(recent[max(len(recent)-limit+1, 0):], key)
		}
	}
}
