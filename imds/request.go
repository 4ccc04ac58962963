package imds

import (
	"fmt"
	"maps"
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
	// Challenge, if set, sees a 401, and returns the Authorization header that
	// answers it. The request is sent with that header exactly once. A retry or a
	// hedge starts again without it, and so gets a challenge of its own.
	Challenge func(*Response) (authorization Secret, err error)

	once bool // it answers a challenge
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

func (r *Request) isChallenged(resp *Response) bool {
	return r.Challenge != nil && resp.Status == http.StatusUnauthorized
}

// answer returns the request that answers a challenge.
func (r *Request) answer(challenge *Response) (*Request, error) {
	authorization, err := r.Challenge(challenge)
	if err != nil {
		return nil, err
	}
	next := *r
	next.Challenge, next.once, next.Header = nil, true, http.Header{}
	maps.Copy(next.Header, r.Header)
	next.Header.Set("Authorization", authorization.Reveal())
	return &next, nil
}

func (r *Request) instead(failed *Response) *Request {
	if r.Instead == nil || failed.Status == 0 {
		return nil
	}
	return r.Instead(failed)
}

// encodeQuery returns the request's query, with the user's parameters in place of
// any that have the same name.
func (r *Request) encodeQuery(user url.Values) string {
	if len(user) == 0 {
		return r.Query.Encode()
	}
	query := url.Values{}
	maps.Copy(query, r.Query)
	maps.Copy(query, user)
	return query.Encode()
}
