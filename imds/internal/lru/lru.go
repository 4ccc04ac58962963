// Package lru is a small bounded map whose look-ups take no lock.
package lru

import (
	"maps"
	"sync"
	"sync/atomic"
)

// A Map holds values by key, and drops the least recently used when it is
// full. Adding a key copies the map, so it suits few keys that are read often.
// The zero value is empty and ready for use.
type Map[V any] struct {
	entries atomic.Pointer[map[string]*entry[V]] // a stored map is never changed
	clock   atomic.Uint64
	adding  sync.Mutex
}

type entry[V any] struct {
	value V
	used  atomic.Uint64
}

// Get returns the value for key, or nil. It does not allocate or keep key.
func (m *Map[V]) Get(key []byte) *V {
	entries := m.entries.Load()
	if entries == nil {
		return nil
	}
	e := (*entries)[string(key)]
	if e == nil {
		return nil
	}
	// Repeated use of one key writes nothing, so that readers do not contend.
	if e.used.Load() != m.clock.Load() {
		e.used.Store(m.clock.Add(1))
	}
	return &e.value
}

// Add returns the value for key, which is a new zero value if there was none.
// No more than limit keys remain.
func (m *Map[V]) Add(key []byte, limit int) *V {
	if v := m.Get(key); v != nil {
		return v
	}
	m.adding.Lock()
	defer m.adding.Unlock()
	if v := m.Get(key); v != nil {
		return v
	}
	entries := make(map[string]*entry[V])
	if old := m.entries.Load(); old != nil {
		entries = maps.Clone(*old)
	}
	if len(entries) >= limit {
		var oldest *entry[V]
		var oldestKey string
		for k, e := range entries {
			if oldest == nil || e.used.Load() < oldest.used.Load() {
				oldest, oldestKey = e, k
			}
		}
		delete(entries, oldestKey)
	}
	e := new(entry[V])
	e.used.Store(m.clock.Add(1))
	entries[string(key)] = e
	m.entries.Store(&entries)
	return &e.value
}
