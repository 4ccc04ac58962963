package main

import (
	"log/slog"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestABusyPortIsTakenOnceItIsFree(t *testing.T) {
	other, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := &http.Server{Handler: http.NotFoundHandler(), ReadHeaderTimeout: time.Second}
	defer server.Close()
	log := slog.New(slog.DiscardHandler)

	address, err := serve(t.Context(), server, other.Addr().String(), log)
	require.NoError(t, err)
	require.NoError(t, other.Close())
	assert.Eventually(t, func() bool {
		resp, err := http.Get("http://" + address)
		return err == nil && resp.Body.Close() == nil
	}, 40*time.Second, 50*time.Millisecond)

	_, err = serve(t.Context(), server, "127.0.0.1:port", log)
	assert.Error(t, err, "a wrong address is still a mistake")
}
