package transport_test

import (
	"bufio"
	"bytes"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"unicode"

	"github.com/cloudmeta/cloudmeta/imds/internal/transport"
)

// fuzzWire keeps the last request, in memory, and answers with a response's bytes.
type fuzzWire struct {
	url      *url.URL
	request  bytes.Buffer
	response []byte
}

func (w *fuzzWire) RoundTrip(r *http.Request) (*http.Response, error) {
	w.url = r.URL
	if err := r.Write(&w.request); err != nil {
		return nil, err
	}
	return http.ReadResponse(bufio.NewReader(bytes.NewReader(w.response)), r)
}

// FuzzParseEndpoint requires an accepted endpoint to be a bare base URL that reads
// back as itself, since Health reports it in that form.
func FuzzParseEndpoint(f *testing.F) {
	for _, seed := range []string{
		"", "localhost:1338", " http://[::1]:1338/ ", "::1", "fe80::1%eth0", "http://[fe80::1%25eth0]", "HTTPS://a.invalid/b%2Fc//", "a:0", "a:65536", "a:",
		"ftp://a", "http://user:CANARY@a", "http://user:CANARY@a/%zz", "a?b", "a#b", "http://", "a\r\nb", "::%#", "http://user:CANARY/@a",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		u, err := transport.ParseEndpoint(text)
		if (u == nil) == (err == nil) {
			t.Fatalf("got %v and %v", u, err)
		}
		if err != nil {
			password := strings.Count(text, "CANARY") == 1 && strings.HasPrefix(text, "http://user:CANARY") && strings.Contains(text, "@")
			if password && strings.Contains(err.Error(), "CANARY") || strings.ContainsFunc(err.Error(), unicode.IsControl) {
				t.Errorf("the error has a password or a control character: %q", err)
			}
			return
		}
		bare := url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}
		if *u != bare || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.HasSuffix(u.Path, "/") {
			t.Errorf("not a base URL: %#v", u)
		}
		if again, err := transport.ParseEndpoint(u.String()); err != nil || *again != *u {
			t.Errorf("%q reads back as %v, %v", u, again, err)
		}
	})
}

// FuzzPath requires a server to read exactly the path that was given, and nothing else.
func FuzzPath(f *testing.F) {
	for _, seed := range []string{"", "a/b", "a@b,c=d+e", "?a=b#c", "/other.invalid/a", "%2F%", "a b\r\nX-Added: 1", "\x00\xff\u00e9", `\[]{}|^"<>`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		wire := &fuzzWire{response: []byte("HTTP/1.1 204 No Content\r\n\r\n")}
		endpoint := &url.URL{Scheme: "http", Host: "metadata.invalid", Path: "/base"}
		if _, err := transport.New(wire, endpoint, nil).Do(t.Context(), transport.Request{Method: http.MethodGet, Path: "/" + text, Query: "k=v"}); err != nil {
			t.Fatal(err)
		}
		reader := bufio.NewReader(&wire.request)
		got, err := http.ReadRequest(reader)
		if err != nil {
			t.Fatal(err)
		}
		got.Header.Del("User-Agent")
		if wire.url.Host != endpoint.Host || got.Host != endpoint.Host || got.URL.Path != "/base/"+text || got.URL.RawQuery != "k=v" ||
			len(got.Header) > 0 || reader.Buffered() > 0 {
			t.Errorf("the server read %s %q, %v", got.Host, got.RequestURI, got.Header)
		}
		// GCP does not decode these.
		for _, c := range "@,=+:" {
			if strings.Count(got.URL.EscapedPath(), string(c)) != strings.Count(text, string(c)) {
				t.Errorf("%q is escaped in %q", c, got.RequestURI)
			}
		}
	})
}

// FuzzAnswer requires that a broken answer gives no body, and that its error
// repeats none of its bytes.
func FuzzAnswer(f *testing.F) {
	for _, seed := range []string{
		"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nCANARY", "HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nCANARY", "CANARY", "HTTP/1.1 CANARY\r\n\r\n",
		"HTTP/1.1 200 OK\r\nCANARY\r\n\r\n", "HTTP/1.1 200 OK\r\n CANARY\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Length: CANARY\r\n\r\n",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: CANARY\r\n\r\n", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\nCANARY\r\n",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nCANARY\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, answer []byte) {
		wire, endpoint := &fuzzWire{response: answer}, &url.URL{Scheme: "http", Host: "metadata.invalid"}
		resp, err := transport.New(wire, endpoint, nil).Do(t.Context(), transport.Request{Method: http.MethodGet, Path: "/"})
		if err != nil && (len(resp.Body) > 0 || err.Error() == "" || strings.Contains(err.Error(), "CANARY")) {
			t.Errorf("the body is %q, with the error %q", resp.Body, err)
		}
	})
}
