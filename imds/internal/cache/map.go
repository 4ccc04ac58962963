package cache

import "sync"

// maxKeys bounds a Map, whose keys can come from a caller's input.
const maxKeys = 256

// A Map holds a cell for each key, and drops the least recently used one when it
// is full. The zero value is empty and ready for concurrent use.
type Map[T any] struct {
	mu    sync.Mutex
	cells map[string]*keyedCell[T]
	uses  uint64
}

type keyedCell[T any] struct {
	Cell[T]
	lastUse uint64
}

// Cell returns the cell for key, which is empty if the key is new. The key is a
// byte slice so that looking up a known one allocates nothing.
func (m *Map[T]) Cell(key []byte) *Cell[T] {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.cells[string(key)]
	if c == nil {
		c = new(keyedCell[T])
		m.makeRoomLocked()
		m.cells[string(key)] = c
	}
	m.uses++
	c.lastUse = m.uses
	return &c.Cell
}

func (m *Map[T]) makeRoomLocked() {
	if m.cells == nil {
		m.cells = make(map[string]*keyedCell[T])
	}
	if len(m.cells) < maxKeys {
		return
	}
	oldestKey, oldestUse := "", m.uses
	for key, c := range m.cells {
		if c.lastUse < oldestUse {
			oldestKey, oldestUse = key, c.lastUse
		}
	}
	delete(m.cells, oldestKey)
}
