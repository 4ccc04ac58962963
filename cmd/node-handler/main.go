// Node-handler drains a Kubernetes node before its cloud interrupts it, and puts the
// node back in service afterwards. It runs as a DaemonSet, on any cloud that has
// events. docs/node-handler.md describes how to deploy it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/cmd/node-handler/internal/kube"
	"github.com/cloudmeta/cloudmeta/handler"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/internal/release"
)

// component is our name in the API server's records: as a user agent, a field
// manager and a source of Events.
const component = "cloudmeta-node-handler"

func main() {
	c, err := parseConfig(os.Args[1:], os.Getenv)
	switch {
	case errors.Is(err, flag.ErrHelp):
		printUsage(os.Stdout)
		return
	case errors.Is(err, errVersion):
		fmt.Println("node-handler version", release.Describe())
		return
	case err != nil:
		fmt.Fprintf(os.Stderr, "node-handler: %v\nRun node-handler --help for the flags.\n", err)
		os.Exit(2)
	}

	signal.Ignore(syscall.SIGPIPE) // A closed log must not end a drain.
	log, flush := newLogger(os.Stderr, c)
	klog.SetSlogLogger(log)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	code := 0
	if err := run(ctx, c, log); err != nil {
		log.Error("stopped", "err", err)
		code = 1
	}
	stop()
	flush()
	os.Exit(code)
}

func run(ctx context.Context, c config, log *slog.Logger) error {
	// A mistake in the webhook's Secret must not leave every new node without a handler.
	hook, hookErr := newWebhook(c)
	if hookErr != nil {
		log.Warn("running without the webhook", "err", hookErr)
	}
	api, err := connect(c.kubeconfig)
	if err != nil {
		return err
	}
	node := newNode(api, c.nodeName, log)
	status := newStatusSource()
	rights := newRights(node, c, log)
	ready := readiness{status: status, rights: rights, node: node, hookErr: hookErr}
	metrics, err := newMetrics(status, ready)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /readyz", ready)
	mux.Handle("GET /metrics", metrics.page)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	defer server.Close()
	address, err := serve(ctx, server, c.listen, log)
	if err != nil {
		return err
	}
	log.Info("starting", "version", release.Version(), "node", c.nodeName, "listen", address, "actions", c.actions.String(), "dry_run", c.dryRun)

	// This work outlasts ctx, since a drain can go on after SIGTERM.
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer stopBackground()
	tasks.Go(func() { node.watch(background, rights.recheck) })
	tasks.Go(func() { rights.keepChecking(background) })
	tasks.Go(func() { keepCondition(background, c, node, status) })

	client, err := detect(ctx, &imds.Options{Logger: log, Trace: metrics.trace, WaitForCloud: true}, status)
	if client == nil {
		return err
	}
	defer client.Close()
	if err := metrics.observe(client); err != nil {
		return err
	}
	reports := newReporter(c, client.Cloud(), node, hook, metrics, log)
	defer reports.flush()
	d := &drainer{
		config: c, background: background, api: api, node: node, status: status,
		rights: rights, reports: reports, metrics: metrics, log: log, sweepWanted: make(chan struct{}, 1),
	}
	h, err := handler.New(client, d.options(client))
	if err != nil {
		return err
	}
	status.follow(h)
	log.Info("watching", "cloud", client.Cloud())
	sweeping, stopSweeping := context.WithCancel(background)
	var sweeps sync.WaitGroup
	defer sweeps.Wait() // A sweep has a last report to make.
	defer stopSweeping()
	sweeps.Go(func() { d.keepSweeping(sweeping) })
	return h.Run(ctx)
}

// connect returns a client that uses the kubeconfig, or without one the pod's account.
func connect(kubeconfig string) (*kube.Client, error) {
	load := rest.InClusterConfig
	if kubeconfig != "" {
		rules := &clientcmd.ClientConfigLoadingRules{Precedence: filepath.SplitList(kubeconfig)}
		load = clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig
	}
	config, err := load()
	if err != nil {
		return nil, fmt.Errorf("no way to reach Kubernetes (KUBECONFIG is %q): %w", kubeconfig, err)
	}
	config.UserAgent = component
	return kube.New(config)
}

// detect finds the cloud. It returns no client and no error if ctx ends first.
//
// It tries again when no cloud is found, since a service that refuses connections
// looks the same, and exiting would leave the node unwatched while Kubernetes backs off.
func detect(ctx context.Context, opts *imds.Options, status *statusSource) (*imds.Client, error) {
	// Even a SIGTERM that comes this early may be the preemption, so detection gets
	// the 2 s that it needs when all is well.
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(2*time.Second, cancel) })()
	for first := true; ; first = false {
		client, err := cloudmeta.Detect(lingering, opts)
		switch {
		case err == nil:
			return client, nil
		case ctx.Err() != nil:
			return nil, nil
		case !errors.Is(err, imds.ErrNotDetected):
			return nil, err
		case first:
			opts.Logger.Warn("no cloud found; still looking", "err", err)
		}
		status.setUnknown(err)
		if !sleep(ctx, 2*time.Second) {
			return nil, nil
		}
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
