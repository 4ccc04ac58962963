package imdstest

import (
	"maps"
	"slices"
	"strconv"
)

// On Azure and GCP, a path selects a node in a JSON tree. A node of type object,
// keys or []any is a directory, and any other is a leaf.

// children returns the entries of a directory, or nil for a leaf.
func children(node any) object {
	switch node := node.(type) {
	case object:
		return node
	case keys:
		return node
	case []any:
		entries := make(object, len(node))
		for i, child := range node {
			entries[strconv.Itoa(i)] = child
		}
		return entries
	}
	return nil
}

// listing returns the names in a directory, with a slash after each directory.
func listing(node any) []string {
	entries := children(node)
	names := slices.Sorted(maps.Keys(entries))
	for i, name := range names {
		if children(entries[name]) != nil {
			names[i] += "/"
		}
	}
	return names
}

// isNumber reports whether s is a whole number as JSON writes it.
func isNumber(s string) bool {
	n, err := strconv.ParseUint(s, 10, 64)
	return err == nil && strconv.FormatUint(n, 10) == s
}
