package ec2style

import (
	"maps"
	"slices"
	"strings"
)

// WithListings returns a sample's paths, together with a listing for each directory
// from root down that has none.
func WithListings(root string, paths map[string]string) map[string]string {
	entries := make(map[string][]string)
	for path := range paths {
		rest, inside := strings.CutPrefix(path, root)
		dir := root
		for name := range strings.SplitAfterSeq(rest, "/") {
			if inside && name != "" {
				entries[dir] = append(entries[dir], name)
				dir += name
			}
		}
	}
	all := make(map[string]string)
	for dir, names := range entries {
		slices.Sort(names)
		all[dir] = strings.Join(slices.Compact(names), "\n")
	}
	maps.Copy(all, paths)
	return all
}
