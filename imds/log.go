package imds

import (
	"context"
	"log/slog"
)

// log writes to the user's logger, which cannot block or crash the client.
func (c *Client) log(ctx context.Context, level slog.Level, message string, err error, attrs ...slog.Attr) {
	if c.options.Logger == nil {
		return
	}
	attrs = append(attrs, slog.String("cloud", string(c.provider.Cloud)))
	if err != nil {
		attrs = append(attrs, slog.Any("err", err))
	}
	c.runUntilDone(ctx, func() {
		_ = c.logging.Run(func() { c.options.Logger.LogAttrs(ctx, level, message, attrs...) }) // There is nowhere to report its panic.
	})
}

// runUntilDone calls f, and waits for it until ctx ends. After that only Close
// waits for it, so that it keeps no call or watch past its context.
func (c *Client) runUntilDone(ctx context.Context, f func()) {
	done := make(chan struct{})
	started := c.flights.Go(func(context.Context) {
		defer close(done)
		f()
	})
	if !started {
		f()
		return
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
}
