package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/cloudmeta/cloudmeta/cmd/node-handler/internal/kube"
	"github.com/cloudmeta/cloudmeta/handler"
	"github.com/cloudmeta/cloudmeta/imds"
)

// emptyNode returns a drainer whose API server has no pods, and a node that is cordoned
// for the event "e". The server calls the functions before it answers.
func emptyNode(t *testing.T, onNode, onList func()) *drainer {
	mux := http.NewServeMux()
	serve := func(path string, before func(), body string) {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			before()
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, body)
		})
	}
	serve("/api/v1/nodes/n", onNode, `{"apiVersion":"v1","kind":"Node","metadata":{"annotations":{"cloudmeta/events":"e"}}}`)
	serve("/api/v1/pods", onList, `{"apiVersion":"v1","kind":"PodList"}`)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	api, err := kube.New(&rest.Config{Host: server.URL})
	require.NoError(t, err)
	log := slog.New(slog.DiscardHandler)
	return &drainer{api: api, node: newNode(api, "n", log), status: newStatusSource(), log: log}
}

func TestNodeIsEmptyOnlyByAListAfterTheCordon(t *testing.T) {
	t.Parallel()
	var lists atomic.Int64
	listing := make(chan struct{})
	finishCordon := sync.OnceFunc(func() {
		close(listing)
		time.Sleep(200 * time.Millisecond)
	})
	d := emptyNode(t, func() { <-listing }, func() { lists.Add(1); finishCordon() })
	require.NoError(t, d.cordonAndEvict(t.Context(), handler.Notice{Event: imds.Event{ID: "e"}}))
	assert.Greater(t, lists.Load(), int64(2), "the cached and the exact list are both made again")
}

func TestSlowServerIsCutOffOnlyOnce(t *testing.T) {
	t.Parallel()
	var lists atomic.Int64
	cutOff := make(chan struct{})
	s := emptyNode(t, nil, func() {
		if lists.Add(1) == 1 {
			<-cutOff
		} else {
			time.Sleep(listWait + time.Second)
		}
	}).newSweep(handler.Notice{})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := s.listOrReconnect(ctx, fromCache)
	close(cutOff)
	require.NoError(t, ctx.Err(), "the list was never cut off")
	require.Error(t, err)
	_, err = s.listOrReconnect(t.Context(), fromCache)
	assert.NoError(t, err)
}
