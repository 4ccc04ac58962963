package transport

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestANameIsCheckedEachTimeItIsDialled(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		assert.Equal(t, "/a%2Fb/?x=1&y=2", r.RequestURI)
	}))
	defer server.Close()
	base := strings.Replace(server.URL, "127.0.0.1", "localhost", 1)
	var forbidden atomic.Bool
	transport, err := NewSecret(nil, base+"/a%2Fb/?x=1", func(a netip.Addr) bool { return a.IsLoopback() && !forbidden.Load() })
	require.NoError(t, err)
	assert.Equal(t, base, transport.Endpoint())

	req := Request{Method: http.MethodGet, Path: "/label", Query: "y=2", Header: http.Header{}}
	_, err = transport.Do(t.Context(), req)
	require.NoError(t, err)

	transport.CloseIdle()
	forbidden.Store(true)
	_, err = transport.Do(t.Context(), req)
	require.ErrorIs(t, err, ErrForbiddenHost)
	assert.EqualValues(t, 1, requests.Load())
}

// Left to itself, net/http repeats a GET when a kept connection dies under it.
func TestOnceIsNotRepeatedOnADeadConnection(t *testing.T) {
	for once, want := range map[bool]int32{false: 2, true: 1} {
		var keyed atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			assert.Empty(t, r.TransferEncoding)
			if r.URL.Path == "/keyed" {
				keyed.Add(1)
				panic(http.ErrAbortHandler)
			}
		}))
		endpoint, err := ParseEndpoint(server.URL)
		require.NoError(t, err)
		transport := New(nil, endpoint, nil)
		_, err = transport.Do(t.Context(), Request{Method: http.MethodGet, Path: "/", Header: http.Header{}})
		require.NoError(t, err)
		_, err = transport.Do(t.Context(), Request{Method: http.MethodGet, Path: "/keyed", Header: http.Header{}, Once: once})
		require.Error(t, err)
		server.Close()
		assert.Equal(t, want, keyed.Load())
	}
}
