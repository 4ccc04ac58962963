// Termination-handler drains a node before its cloud interrupts it. It runs
// unchanged on AWS, Azure and GCP.
//
// The work is done by the program that -hook names, which is run as
//
//	HOOK drain     for each event that is due; may be repeated
//	HOOK uncordon  also at start, so it must undo only what "drain" did
//
// It gets the CLOUDMETA_ variables of "cloudmeta watch --exec", and also EVENT_ID and
// EVENT_KIND. Only one run is under way at a time.
//
// Without -hook, the handler only logs. On Kubernetes, use cmd/node-handler instead.
package main

import (
	"context"
	"flag"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/imds"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:9440", "`address` on which to serve /readyz")
	program := flag.String("hook", "", "`program` that drains and uncordons the node (default: only log)")
	flag.Parse()

	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	if err := run(*listen, *program, log); err != nil {
		log.Error("stopped", "err", err)
		os.Exit(1)
	}
}

func run(listen, program string, log *slog.Logger) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()

	// A hook that cannot run should show now, and not at the first notice.
	if _, err := exec.LookPath(program); program != "" && err != nil {
		return err
	}
	log.Info("detecting the cloud")
	client, err := detect(ctx, imds.Options{Logger: log})
	if err != nil {
		return err
	}
	defer client.Close()
	h, err := newHandler(client, command(program, client.Cloud()), log)
	if err != nil {
		return err
	}

	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /readyz", readyz(h))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	defer server.Close()
	go func() { _ = server.Serve(listener) }()

	log.Info("watching", "cloud", client.Cloud(), "listen", listener.Addr(), "dry_run", program == "")
	return h.Run(ctx)
}

// detect finds the cloud, and keeps trying for as long as its service is failing.
// It goes on for a moment after ctx ends, because even a signal that comes this
// early calls for a last read of the events.
func detect(ctx context.Context, opts imds.Options) (*imds.Client, error) {
	const grace = 2 * time.Second // what detection takes at most when all is well
	detectCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	defer stop()
	opts.WaitForCloud = true
	return cloudmeta.Detect(detectCtx, &opts)
}

func command(program string, cloud imds.Cloud) hook {
	return func(ctx context.Context, action string, env ...string) error {
		if program == "" {
			return nil
		}
		cmd := exec.CommandContext(ctx, program, action)
		cmd.Env = append(append(os.Environ(), "CLOUDMETA_CLOUD="+string(cloud)), env...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		return cmd.Run()
	}
}
