package imdstest

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"strings"
)

// Wrap returns a Server that puts the faults, the request log and both
// transports around h, a metadata service of your own. It has no events. Its
// Machine only decides the Date header, on answers to which h has given none.
//
// h's answer is sent when h returns, so it cannot stream. If h blocks, it must
// return once its request's context is done.
func Wrap(h http.Handler) *Server { return newServer(wrapped{h}, Machine{}) }

type wrapped struct{ handler http.Handler }

func (wrapped) admit(*call) bool { return true }

func (wrapped) answer(_ *call, status int, body string) reply {
	return reply{status: status, header: http.Header{"Content-Type": {"text/plain; charset=utf-8"}}, body: body}
}

func (w wrapped) failure(c *call, status int) reply {
	return w.answer(c, status, http.StatusText(status)+"\n")
}

func (w wrapped) serve(c *call) (reply, error) {
	rec := &recorder{header: http.Header{}}
	err := c.hold(func(ctx context.Context) {
		r := c.raw.Clone(ctx)
		r.Method, r.URL.Path, r.Header = c.Method, c.Path, c.Header.Clone()
		r.Host, r.RequestURI = cmp.Or(r.Host, r.URL.Host), r.URL.RequestURI()
		r.URL.Scheme, r.URL.Host = "", ""
		r.Body = io.NopCloser(bytes.NewReader(c.body))
		defer func() {
			p := recover()
			if rec.aborted = p == any(http.ErrAbortHandler); p != nil && !rec.aborted {
				panic(p)
			}
		}()
		w.handler.ServeHTTP(rec, r)
	})
	if err == nil && rec.aborted {
		err = errReset
	}
	return reply{status: cmp.Or(rec.status, http.StatusOK), header: rec.header, body: rec.body.String()}, err
}

// A recorder keeps a wrapped handler's answer.
type recorder struct {
	status  int
	header  http.Header
	body    strings.Builder
	aborted bool
}

func (r *recorder) Header() http.Header { return r.header }

func (r *recorder) WriteHeader(status int) {
	if r.status == 0 && status >= http.StatusOK {
		r.status = status
	}
}

func (r *recorder) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if _, set := r.header["Content-Type"]; !set && len(p) > 0 {
		r.header.Set("Content-Type", http.DetectContentType(p))
	}
	return r.body.Write(p)
}
