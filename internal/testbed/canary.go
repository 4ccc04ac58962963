package testbed

import (
	"fmt"
	"io"
	"net/http"
	"path"
	"strconv"
	"strings"
)

// CanaryMark is in every planted secret, so no output may contain it.
const CanaryMark = "c4n4ry"

// Canary is a secret for a platform's endpoint. It is longer than an error's message
// may be, as a real token is.
var Canary = strings.Repeat(CanaryMark, 40)

// WithCanaries returns a platform's variables with a secret in each URL's query.
func WithCanaries(env map[string]string) map[string]string {
	for _, name := range []string{"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "IDENTITY_ENDPOINT", "MSI_ENDPOINT"} {
		if env[name] != "" {
			env[name] += "?key=" + CanaryMark + "-query"
		}
	}
	return env
}

// Echoes returns transports that fail, each in its own way, and repeat the request's
// secrets as they do.
func Echoes() map[string]Transport {
	quote := func(r *http.Request) string {
		key := strings.TrimPrefix(r.Header.Get("Authorization"), "Basic ")
		return fmt.Sprintln("bad", key, r.Header.Get("X-Identity-Header"), r.Header.Get("Secret"), path.Base(r.URL.Path), r.URL.Query().Get("key"), r.URL)
	}
	answer := func(status int, format string) Transport {
		return func(r *http.Request) (*http.Response, error) {
			text := quote(r)
			if format != "%s" {
				text = strconv.Quote(text)
			}
			return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader(fmt.Sprintf(format, text)))}, nil
		}
	}
	return map[string]Transport{
		"plain text":      answer(http.StatusBadRequest, "%s"),
		"JSON":            answer(http.StatusInternalServerError, `{"message":%s}`),
		"nested JSON":     answer(http.StatusForbidden, `{"error":{"message":%s}}`),
		"a code in a 200": answer(http.StatusOK, `{"Code":%s}`),
		"transport error": func(r *http.Request) (*http.Response, error) { return nil, fmt.Errorf("proxy: %s", quote(r)) },
		"transport panic": func(r *http.Request) (*http.Response, error) { panic(quote(r)) },
	}
}

// PastChallenge sends requests to echo, except for one that gets a challenge from
// server, so that echo sees the key.
func PastChallenge(server http.RoundTripper, echo Transport) Transport {
	return func(r *http.Request) (*http.Response, error) {
		if resp, err := server.RoundTrip(r); err == nil && resp.Header.Get("WWW-Authenticate") != "" {
			return resp, nil
		}
		return echo(r)
	}
}
