package imds

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// A Request is what a provider sends with [Fetch]. It must be safe to send more
// than once, even at the same time.
type Request struct {
	// Method is GET by default.
	Method string
	// Path is from the service's root, and is not escaped. A "." or ".." segment
	// is ErrInvalid.
	Path   string
	Query  url.Values
	Header http.Header
	Body   []byte

	// AllowEmpty accepts an answer with no body, which is otherwise malformed.
	AllowEmpty bool
	// Raw accepts any body at all, even a web page.
	Raw bool
	// Check, if set, sees each answer first, whatever its status. Where the cloud
	// departs from the usual meaning of a status, it returns an error, usually from
	// Response.Fail. Otherwise it returns nil.
	Check func(*Response) error
	// Instead, if set, sees each answer that failed. It may return a request to take
	// this one's place, such as one for an older API version, or the same one again.
	// The client sends the first such request at once, in a watch only if its budget
	// for repeats allows. Any later one is used only if the error is one that Fetch retries.
	Instead func(*Response) *Request
}

func (r *Request) validate() error {
	valid := strings.HasPrefix(r.Path, "/")
	for segment := range strings.SplitSeq(r.Path, "/") {
		valid = valid && segment != "." && segment != ".."
	}
	if !valid {
		return &Error{Path: r.Path, Err: fmt.Errorf(`%w: a path starts with "/" and has no "." or ".." segment`, ErrInvalid)}
	}
	return nil
}

func (r *Request) instead(failed *Response) *Request {
	if r.Instead == nil || failed.Status == 0 {
		return nil
	}
	return r.Instead(failed)
}
