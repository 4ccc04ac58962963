package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"syscall"
	"time"
)

// serve runs the server in the background, and returns its address. A busy port is no
// reason to leave the node without a handler, so it keeps trying until ctx ends.
func serve(ctx context.Context, server *http.Server, address string, log *slog.Logger) (string, error) {
	listener, err := net.Listen("tcp", address)
	if err == nil {
		go func() { _ = server.Serve(listener) }()
		return listener.Addr().String(), nil
	}
	if !errors.Is(err, syscall.EADDRINUSE) {
		return "", err
	}
	log.Error("running without /readyz and /metrics until the port is free", "err", err)
	go func() {
		for sleep(ctx, time.Second) {
			if listener, err := net.Listen("tcp", address); err == nil {
				_ = server.Serve(listener)
				return
			}
		}
	}()
	return address, nil
}
