package imdstest_test

import (
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

func askTable(t *testing.T, server *imdstest.Server, method, path, token string) (status int, body string) {
	t.Helper()
	req, err := http.NewRequest(method, "http://table.invalid"+path, nil)
	require.NoError(t, err)
	req.Header.Set("X-Token", token)
	resp, err := server.RoundTrip(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp.StatusCode, string(data)
}

func TestTablePaths(t *testing.T) {
	sample := imds.Sample{
		Paths:  map[string]string{"PUT /token": "secret", "/id": "vm-1", "GET /name": "web", "/empty": ""},
		Header: http.Header{"x-token": {"secret"}},
	}
	server := imdstest.NewTable(sample)
	defer server.Close()
	clear(sample.Paths) // the server has a copy

	for _, tt := range []struct {
		name, method, path, token string
		wantStatus                int
		wantBody                  string
	}{
		{name: "a token needs no header", method: "PUT", path: "/token", wantStatus: 200, wantBody: "secret"},
		{name: "a read", method: "GET", path: "/id", token: "secret", wantStatus: 200, wantBody: "vm-1"},
		{name: "a key that spells out GET", method: "GET", path: "/name", token: "secret", wantStatus: 200, wantBody: "web"},
		{name: "a query", method: "GET", path: "/id?v=1", token: "secret", wantStatus: 200, wantBody: "vm-1"},
		{name: "an empty body", method: "GET", path: "/empty", token: "secret", wantStatus: 200},
		{name: "a wrong header", method: "GET", path: "/id", token: "stale", wantStatus: 401},
		{name: "an unknown path", method: "GET", path: "/id/", token: "secret", wantStatus: 404},
		{name: "PUT on a path for GET", method: "PUT", path: "/id", token: "secret", wantStatus: 404},
		{name: "GET on a path for PUT", method: "GET", path: "/token", token: "secret", wantStatus: 404},
	} {
		t.Run(tt.name, func(t *testing.T) {
			status, body := askTable(t, server, tt.method, tt.path, tt.token)
			assert.Equal(t, tt.wantStatus, status)
			if status == http.StatusOK {
				assert.Equal(t, tt.wantBody, body)
			}
		})
	}
}

func TestTableEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		notice := func(word string) func(time.Time) (string, string) {
			return func(at time.Time) (string, string) { return "/notice", word + " " + at.UTC().Format(time.TimeOnly) }
		}
		server := imdstest.NewTable(imds.Sample{
			Paths:  map[string]string{"/notice": "none"},
			Events: map[string]func(time.Time) (string, string){"preempt": notice("reclaim"), "reboot": notice("restart")},
		})
		defer server.Close()
		served := func() string {
			_, body := askTable(t, server, "GET", "/notice", "")
			return body
		}
		assert.Equal(t, "none", served())

		_, err := server.Preempt(30 * time.Second)
		require.NoError(t, err)
		assert.Equal(t, "reclaim 00:00:30", served())

		id, err := server.Publish(imdstest.Event{Code: "reboot"})
		require.NoError(t, err)
		assert.Equal(t, "restart 00:02:00", served())

		server.Withdraw(id)
		assert.Equal(t, "none", served(), "the reboot should have replaced the preemption")

		_, err = server.Publish(imdstest.Event{Code: "melt"})
		assert.ErrorContains(t, err, `only ["preempt" "reboot"]`)
	})
}

func TestTableWithoutEvents(t *testing.T) {
	server := imdstest.NewTable(imds.Sample{})
	defer server.Close()
	_, err := server.Preempt(time.Minute)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestATablesCredentialsExpireAndAreReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := imdstest.NewTable(imds.Sample{Credentials: map[string]func(string, time.Time) string{
			"/keys": func(secret string, expires time.Time) string {
				return secret + " until " + expires.UTC().Format(time.Kitchen)
			},
		}})
		defer server.Close()
		read := func() string {
			resp, err := (&http.Client{Transport: server}).Get("http://metadata.invalid/keys")
			require.NoError(t, err)
			defer resp.Body.Close()
			body, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			return string(body)
		}
		assert.Equal(t, "imdstest-secret-1 until 6:00AM", read())
		time.Sleep(5 * time.Hour)
		assert.Equal(t, "imdstest-secret-1 until 6:00AM", read())
		time.Sleep(time.Hour)
		assert.Equal(t, "imdstest-secret-2 until 12:00PM", read())
	})
}
