package imdstest

import (
	"maps"
	"slices"
	"strconv"
)

// Azure and GCP let a path walk a JSON tree, in which an object, a keys or a
// []any is a directory and anything else is a leaf.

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
