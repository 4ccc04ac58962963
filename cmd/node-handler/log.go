package main

import (
	"bytes"
	"io"
	"log/slog"
	"time"
)

// newLogger returns a logger that never blocks, and a function to call before exit.
// While w is stalled, lines are queued, and then dropped.
func newLogger(w io.Writer, c config) (_ *slog.Logger, flush func()) {
	lines := queuedWriter{newQueue(1024, func(line []byte) { _, _ = w.Write(line) })}
	flush = func() { lines.flush(time.Now().Add(500 * time.Millisecond)) }
	options := &slog.HandlerOptions{Level: c.logLevel}
	if c.logJSON {
		return slog.New(slog.NewJSONHandler(lines, options)), flush
	}
	return slog.New(slog.NewTextHandler(lines, options)), flush
}

type queuedWriter struct{ queue[[]byte] }

func (w queuedWriter) Write(line []byte) (int, error) {
	w.add(bytes.Clone(line))
	return len(line), nil
}

// A failureLog logs the failures of work that is retried, without repeating itself.
type failureLog struct {
	log     *slog.Logger
	message string
	failing bool
}

// note takes the result of an attempt, and logs it if it begins a run of failures.
func (f *failureLog) note(err error) {
	if err != nil && !f.failing {
		f.log.Warn(f.message, "err", err)
	}
	f.failing = err != nil
}
