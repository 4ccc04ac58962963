package subtree

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An entry is one line of a directory's listing.
type entry struct {
	name  string
	isDir bool
}

// parseListing reads one name a line, where a final slash marks a directory. It
// drops repeats.
func parseListing(body []byte) ([]entry, error) {
	var entries []entry
	seen := make(map[string]bool)
	for line := range strings.Lines(string(body)) {
		if line = strings.TrimRight(line, "\r\n"); strings.TrimSpace(line) == "" {
			continue
		}
		name, isDir := strings.CutSuffix(line, "/")
		names := splitPath(name)
		switch {
		case len(name) > maxName:
			return nil, fmt.Errorf("the listing has a name of over %d bytes", maxName)
		case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
			return nil, errors.New("the listing is not text")
		case len(names) == 0 || names.hasDots() || strings.Join(names, "/") != name:
			return nil, errors.New("the listing has a name that does not lead further down")
		case len(entries) == maxRequests:
			return nil, fmt.Errorf("the listing has over %d names", maxRequests)
		case !seen[name]:
			seen[name] = true
			entries = append(entries, entry{name, isDir})
		}
	}
	return entries, nil
}

// index returns the number in a name such as "0=deploy", or "". Services in the
// style of EC2's list a numbered directory in this way.
func (e entry) index() string {
	number, _, found := strings.Cut(e.name, "=")
	if !found || e.isDir || strings.Trim(number, "0123456789") != "" {
		return ""
	}
	return number
}

// startsLikeJSON reports whether body starts as an object or an array does.
func startsLikeJSON(body []byte) bool {
	body = bytes.TrimSpace(body)
	return len(body) > 0 && (body[0] == '{' || body[0] == '[')
}

// parseJSON keeps numbers as they were written, since IDs do not fit a float64.
func parseJSON(body []byte) (value any, ok bool) {
	if !json.Valid(body) || !utf8.Valid(body) {
		return nil, false
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	err := decoder.Decode(&value)
	return value, err == nil
}

// isWebPage recognizes what a proxy or a captive portal sends in the service's place.
func isWebPage(body []byte) bool {
	start := bytes.ToLower(bytes.TrimSpace(body[:min(len(body), 512)]))
	return bytes.HasPrefix(start, []byte("<")) && (bytes.Contains(start, []byte("<html")) || bytes.Contains(start, []byte("<!doctype html")))
}

// plainValue returns a body as a string, or wrapped in base64 if JSON cannot hold it.
func plainValue(body []byte) any {
	if utf8.Valid(body) {
		return string(body)
	}
	return map[string][]byte{"base64": body}
}
