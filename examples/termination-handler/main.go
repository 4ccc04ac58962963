// Termination-handler drains a node before its cloud interrupts it. It runs
// unchanged on AWS, Azure and GCP. On Kubernetes, use cmd/node-handler instead.
//
// Without -hook, it only logs. With it, it runs that program, one run at a time:
//
//	HOOK drain     for each event that is due; may be repeated
//	HOOK uncordon  also at start, so it must undo only what "drain" did
//
// The hook gets EVENT_ID, EVENT_KIND and the variables of "cloudmeta watch --exec".
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/handler"
	"github.com/cloudmeta/cloudmeta/imds"
)

const (
	lead       = 10 * time.Minute // how long before an event to drain
	minAttempt = 30 * time.Second // the least time that the hook gets, however late the notice
	retryEvery = 5 * time.Second  // the pause after the hook fails
)

var (
	listen  = flag.String("listen", "127.0.0.1:9440", "`address` on which to serve /readyz")
	program = flag.String("hook", "", "`program` that drains and uncordons the node (default: only log)")
)

func main() {
	flag.Parse()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // A closed log must not end a drain.
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	if err := run(log); err != nil {
		log.Error("stopped", "err", err)
		os.Exit(1)
	}
}

func run(log *slog.Logger) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	if _, err := exec.LookPath(*program); *program != "" && err != nil {
		return err // Fail now, and not at the first notice.
	}

	log.Info("detecting the cloud")
	client, err := detect(ctx, imds.Options{Logger: log})
	if err != nil {
		return err
	}
	defer client.Close()
	h, err := newHandler(client, runProgram, log)
	if err != nil {
		return err
	}

	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	http.Handle("GET /readyz", readyz(h))
	server := &http.Server{ReadHeaderTimeout: 5 * time.Second}
	go func() { _ = server.Serve(listener) }()

	log.Info("watching", "cloud", client.Cloud(), "listen", listener.Addr(), "dry_run", *program == "")
	return h.Run(ctx)
}

// detect finds the cloud, waiting out any outage. It continues for 2 s after ctx
// ends, because the signal may be an interruption, which still needs its drain.
func detect(ctx context.Context, opts imds.Options) (*imds.Client, error) {
	detectCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(2*time.Second, cancel) })
	defer stop()
	opts.WaitForCloud = true
	return cloudmeta.Detect(detectCtx, &opts)
}

// A hook carries out "drain" or "uncordon", and gives up when ctx ends.
type hook func(ctx context.Context, action string, env ...string) error

func runProgram(ctx context.Context, action string, env ...string) error {
	if *program == "" {
		return nil
	}
	cmd := exec.CommandContext(ctx, *program, action)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), os.Stdout, os.Stderr
	return cmd.Run()
}

func newHandler(client *imds.Client, runHook hook, log *slog.Logger) (*handler.Handler, error) {
	lock := make(chan struct{}, 1) // Unlike a mutex, waiting for it can be cancelled.
	runAlone := func(ctx context.Context, deadline time.Time, action string, env ...string) error {
		select {
		case lock <- struct{}{}:
			defer func() { <-lock }()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		ctx, cancel := context.WithTimeout(ctx, min(max(time.Until(deadline), minAttempt), lead))
		defer cancel()
		return runHook(ctx, action, append(env, "CLOUDMETA_CLOUD="+string(client.Cloud()))...)
	}
	return handler.New(client, handler.Options{
		Drain: func(ctx context.Context, n handler.Notice) error {
			env := append(n.Environ(), "CLOUDMETA_ACTION=drain", "EVENT_ID="+n.ID, "EVENT_KIND="+string(n.Kind))
			return runAlone(ctx, n.Deadline, "drain", env...)
		},
		Restore: func(ctx context.Context) error {
			return runAlone(ctx, time.Now(), "uncordon", "CLOUDMETA_ACTION=restore", "EVENT_ID=", "EVENT_KIND=")
		},
		Lead:        lead,
		MinBackoff:  retryEvery,
		MaxBackoff:  retryEvery,
		StopTimeout: lead + minAttempt, // SIGTERM must not cut a drain short.
		Logger:      log,
	})
}

// readyz fails while the events cannot be read, or the hook cannot uncordon. The hook
// first does that at the start, so missing permissions show before any notice.
func readyz(h *handler.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		status := h.Status()
		if err := cmp.Or(status.Err, status.RestoreErr); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}
