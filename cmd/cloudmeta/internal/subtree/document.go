package subtree

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/cloudmeta/cloudmeta/imds"
)

// readDocument returns the part of a JSON document that rest selects, without its
// secrets. The document is at the path p.
func (w *walk) readDocument(p path, value any, rest path) (any, error) {
	for _, name := range rest {
		p = p.join(name)
		var found bool
		if value, found = member(value, name); !found {
			return nil, fmt.Errorf("%s: %w", p, imds.ErrNotFound)
		}
	}
	return w.withoutSecrets(p, value)
}

// member returns an object's member by its key, or an array's by its index.
func member(value any, name string) (_ any, found bool) {
	switch value := value.(type) {
	case map[string]any:
		child, found := value[name]
		return child, found
	case []any:
		if i, err := strconv.Atoi(name); err == nil && i >= 0 && i < len(value) && strconv.Itoa(i) == name {
			return value[i], true
		}
	}
	return nil, false
}

func (w *walk) withoutSecrets(p path, value any) (_ any, err error) {
	if err := w.count(p); err != nil {
		return nil, err
	}
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if w.leavesOut(p.join(key), value[key]) {
				delete(value, key)
			} else if value[key], err = w.withoutSecrets(p.join(key), value[key]); err != nil {
				return nil, err
			}
		}
	case []any:
		for i := range value {
			if at := p.join(strconv.Itoa(i)); w.leavesOut(at, value[i]) {
				value[i] = nil // Removing it would renumber the rest.
			} else if value[i], err = w.withoutSecrets(at, value[i]); err != nil {
				return nil, err
			}
		}
	}
	return value, nil
}
