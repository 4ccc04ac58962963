package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestParseEndpoint(t *testing.T) {
	for text, want := range map[string]string{
		" 127.0.0.1:1338/ ":            "http://127.0.0.1:1338",
		"HTTP://localhost":             "http://localhost",
		"https://proxy.test/imds//":    "https://proxy.test/imds",
		"::1":                          "http://[::1]",
		"[::1]:80":                     "http://[::1]:80",
		"http://[fe80::1%25eth0]:8080": "http://[fe80::1%25eth0]:8080",
		"fe80::1%eth0":                 "http://[fe80::1%25eth0]",
		"":                             "",
		"ftp://host":                   "",
		"host:port":                    "",
		"host:70000":                   "",
		"http://user:hunter2@host":     "",
		"http://user:hunter2@ho st":    "",
		"host?a=b":                     "",
	} {
		u, err := ParseEndpoint(text)
		if want == "" && (err == nil || strings.Contains(err.Error(), "hunter2")) || want != "" && (err != nil || u.String() != want) {
			t.Errorf("ParseEndpoint(%q) = %v, %v; want %q", text, u, err, want)
		}
	}
}

// rawServer answers every request with these bytes.
func rawServer(t *testing.T, answer string) *Transport {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, answer)
	}))
	t.Cleanup(server.Close)
	endpoint, _ := ParseEndpoint(server.URL)
	return New(nil, endpoint, nil)
}

func TestAnswersOnARealSocket(t *testing.T) {
	const ok = "HTTP/1.1 200 OK\r\n"
	for name, tc := range map[string]struct {
		answer, wantBody, wantErr string
	}{
		"HTTP/1.0 without a length": {answer: "HTTP/1.0 200 OK\r\n\r\nvalue", wantBody: "value"},
		"gzip is left packed":       {answer: ok + "Content-Encoding: gzip\r\nContent-Length: 2\r\n\r\n\x1f\x8b", wantBody: "\x1f\x8b"},
		"at the body limit":         {answer: ok + "\r\n" + strings.Repeat("x", maxBody), wantBody: strings.Repeat("x", maxBody)},
		"past the body limit":       {answer: ok + "\r\n" + strings.Repeat("x", maxBody+1), wantErr: "2 MiB"},
		"a huge length":             {answer: ok + "Content-Length: 99999999999\r\n\r\n", wantErr: "2 MiB"},
		"past the header limit":     {answer: ok + "X: " + strings.Repeat("x", 2*maxHeader) + "\r\n\r\n", wantErr: "64 KiB"},
		"cut off":                   {answer: ok + "Content-Length: 9\r\n\r\nhunter2", wantErr: "cut off"},
		"not HTTP":                  {answer: "hunter2\r\n\r\n", wantErr: "malformed"},
		"a broken header":           {answer: ok + "hunter2\r\n\r\n", wantErr: "malformed"},
	} {
		t.Run(name, func(t *testing.T) {
			resp, err := rawServer(t, tc.answer).Do(t.Context(), Request{Method: http.MethodGet, Path: "/", Header: http.Header{}})
			switch {
			case tc.wantErr == "":
				if err != nil || string(resp.Body) != tc.wantBody {
					t.Errorf("got %d bytes, %v; want %d", len(resp.Body), err, len(tc.wantBody))
				}
			case err == nil || !strings.Contains(err.Error(), tc.wantErr) || strings.Contains(err.Error(), "hunter2"):
				t.Errorf("got %v; want an error with %q and none of the answer", err, tc.wantErr)
			case errors.Is(err, ErrTooLarge) != strings.HasSuffix(tc.wantErr, "iB"):
				t.Errorf("%q is of the wrong kind", err)
			}
		})
	}
}

// test-kitchen/kitchen-azurerm#338, GoogleCloudPlatform/fluent-plugin-google-cloud#101,
// kubernetes/cloud-provider-openstack#2217
//
// Go exempts loopback from proxies, so the host has a name that only the dialer knows.
func TestProxyVariablesAreIgnored(t *testing.T) {
	t.Setenv("HTTP_PROXY", "http://proxy.invalid:3128")
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	endpoint, _ := ParseEndpoint("metadata.invalid")
	transport := New(nil, endpoint, nil)
	defer transport.CloseIdle()
	var dialed string
	transport.private.DialContext = func(_ context.Context, network, address string) (net.Conn, error) {
		dialed = address
		return net.Dial(network, server.Listener.Addr().String())
	}
	_, err := transport.Do(t.Context(), Request{Method: http.MethodGet, Path: "/", Header: http.Header{}})
	if err != nil || dialed != "metadata.invalid:80" || transport.private.Proxy != nil {
		t.Errorf("dialed %q, with error %v", dialed, err)
	}
}
