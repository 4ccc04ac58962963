package imdstest

import (
	"slices"
	"strings"
)

// files maps each path to its content, for a tree in the style of EC2's. A
// directory's listing is made from the paths under it, unless the map has an entry
// for the directory itself, with a final slash.
type files map[string]string

// put adds a file of lines, unless it would be empty.
func (f files) put(path string, lines ...string) {
	if text := strings.Join(lines, "\n"); text != "" {
		f[path] = text
	}
}

// read returns a file or a listing. A final slash makes no difference.
func (f files) read(path string) (string, bool) {
	path = strings.TrimSuffix(path, "/")
	if text, ok := f[path]; ok {
		return text, true
	}
	dir := path + "/"
	if text, ok := f[dir]; ok {
		return text, true
	}
	var names []string
	for p := range f {
		if name, ok := strings.CutPrefix(p, dir); ok {
			if i := strings.IndexByte(name, '/'); i >= 0 {
				name = name[:i+1]
			}
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), "\n"), len(names) > 0
}

// keyName names a key pair after the key's comment.
func keyName(key string) string {
	if name := nth(strings.Fields(key), 2); name != "" {
		return name
	}
	return "key"
}
