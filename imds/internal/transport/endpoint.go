package transport

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// ParseEndpoint reads a base URL as people type it: the scheme, a trailing
// slash and the brackets of a bare IPv6 address are optional.
func ParseEndpoint(text string) (*url.URL, error) {
	text = strings.TrimSpace(text)
	if addr, err := netip.ParseAddr(text); err == nil && addr.Is6() {
		text = "[" + strings.Replace(addr.String(), "%", "%25", 1) + "]"
	}
	if strings.Contains(text, "@") {
		return nil, errors.New("it must not have a user or password") // which a parser's error would quote
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil {
		return nil, errors.Unwrap(err) // the outer error only repeats the text
	}
	switch {
	case u.Scheme != "http" && u.Scheme != "https":
		return nil, fmt.Errorf("scheme %q is neither http nor https", u.Scheme)
	case u.Hostname() == "":
		return nil, errors.New("it has no host")
	case u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("it must not have a query or fragment")
	}
	if port := u.Port(); port != "" {
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return nil, fmt.Errorf("port %s is not between 1 and 65535", port)
		}
	}
	base := &url.URL{Scheme: u.Scheme, Host: u.Host, Path: strings.TrimRight(u.Path, "/")}
	if _, err := url.Parse(base.String()); err != nil || strings.Contains(base.String(), "@") {
		return nil, errors.New("its zone or path has a character that an endpoint cannot carry")
	}
	return base, nil
}

// escapePath escapes what would not stay text in a path. Unlike net/url it
// leaves all sub-delimiters alone, because GCP does not decode them.
func escapePath(path string) string {
	const literal = "/-_.~@!$&'()*+,;=:"
	needsEscape := func(r rune) bool {
		alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
		return !alphanumeric && !strings.ContainsRune(literal, r)
	}
	if !strings.ContainsFunc(path, needsEscape) {
		return path
	}
	var b strings.Builder
	for _, c := range []byte(path) {
		if needsEscape(rune(c)) {
			fmt.Fprintf(&b, "%%%02X", c)
		} else {
			b.WriteByte(c)
		}
	}
	return b.String()
}
