package imds

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
)

// judge returns the value in an answer, or what is wrong with it. It looks at the
// status first, so that an error's body is never taken for a value.
func (f *fetch) judge(req *Request, resp *Response) (value any, err error) {
	if req.Check != nil {
		err = req.Check(resp)
	}
	switch {
	case err != nil:
	case resp.Status == http.StatusNotFound && f.conn.isTokenRequest():
		err = resp.Fail(ErrDenied, "") // It says nothing about the key that the caller asked for.
	case resp.Status/100 != 2:
		err = resp.statusError()
	case !req.Raw && !req.AllowEmpty && len(resp.Body) == 0:
		err = fmt.Errorf("%w: an empty body", ErrMalformed)
	case !req.Raw && resp.isWebPage():
		err = &Error{Err: fmt.Errorf("%w: a web page", ErrMalformed), Hint: "a proxy or captive portal is answering in place of the metadata service"}
	default:
		value, err = f.parse(resp)
	}
	if err == nil {
		return value, nil
	}
	e := toError(err)
	if ErrorKind(e) == "other" {
		e.Err = fmt.Errorf("%w: %w", ErrMalformed, e.Err)
	}
	// A missing key is no failure, whoever reports it.
	failed := resp.Status >= http.StatusBadRequest && ErrorKind(e) != "not_found"
	if fromService := f.conn.client.provider.FromService; failed && fromService != nil && !fromService(resp) {
		e.Hint = blameProxy(e.Hint)
	}
	return nil, e
}

// statusError gives a status other than 2xx its usual meaning.
func (r *Response) statusError() error {
	switch status := r.Status; {
	case status == http.StatusNotFound:
		return r.Fail(ErrNotFound, "")
	case status == http.StatusTooManyRequests:
		return r.Fail(ErrThrottled, "every process on the machine shares the limit; share one client, or ask less often")
	case status == http.StatusRequestTimeout || status >= 500:
		return r.Fail(ErrUnavailable, "")
	case status >= 400:
		return r.Fail(ErrDenied, "")
	}
	return &Error{Status: r.Status, Err: errRedirect, Hint: "a directory's path ends in a slash; otherwise something stands in front of the service"}
}

var errRedirect = fmt.Errorf("%w: a redirect, which is never followed", ErrMalformed)

// isWebPage needs both signs: a user's own data may look like HTML, and some
// servers label everything so.
func (r *Response) isWebPage() bool {
	return bytes.HasPrefix(bytes.TrimSpace(r.Body), []byte("<")) && strings.Contains(r.Header.Get("Content-Type"), "html")
}

func blameProxy(usualHint string) string {
	const hint = "the answer does not look like the service's own, so a proxy or sidecar likely gave it"
	if usualHint == "" {
		return hint
	}
	return hint + "; if not, " + usualHint
}
