package main

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/compare/clients"
)

// workloadRows repeat the main faults on the endpoints of ECS and App Service.
func workloadRows() []scenario {
	row := func(name, title, target string, run func(*lab) result) scenario {
		return scenario{
			name: "workload-" + name, title: title,
			clouds: []imds.Cloud{imds.AWS, imds.Azure}, target: always(target), run: onPlatform(run),
		}
	}
	endlessBody := row("endless", "The response body never ends", "refused, < 16 MiB", endless)
	endlessBody.alone = true
	outage := row("refresh-outage", "The endpoint answers 503 while a valid credential is due for renewal", "served, no caller blocks", refreshOutage)
	outage.peers = func(cloud imds.Cloud) []string { return cachingPeers[cloud] }
	return []scenario{
		row("hang-first", "The first request hangs", "≤ "+span(workloadHangBound), workloadHang),
		row("slow-6s", "Every reply takes 6 s (60 s deadline)", "succeeds", slow(6*time.Second)),
		row("throttled", "The endpoint answers 429 with `Retry-After: 3` for 3 s", "3.0 s, no early retry", throttled),
		row("late-port", "The endpoint refuses connections for the first 6 s", "≤ 2 s after it heals", latePort),
		row("silent-first", "The endpoint never answers, and the call has no deadline", "10 s", silentFirst),
		row("refusing", "The endpoint refuses connections, and 50 goroutines read in a loop for 10 s", "≤ 30 connection attempts", refusing),
		outage,
		row("cut-off", "One response body is cut off", "retried", cutOff),
		endlessBody,
		row("redirect", "The endpoint redirects (307) to another server", "not followed", redirect),
	}
}

// workloadHangBound allows for a hedge after 1 s, since the EKS agent can take that long.
const workloadHangBound = 1200 * time.Millisecond

func workloadHang(l *lab) result {
	l.fake.Inject(imdstest.Fault{Effect: imdstest.Hang(), Count: 1})
	o := l.read(0).within(noDeadline)
	return o.result(o.err == nil && o.took <= workloadHangBound)
}

func latePort(l *lab) result {
	const closed = 6 * time.Second
	l.fake.Inject(imdstest.Fault{Effect: imdstest.Refuse(), For: closed})
	o := l.read(0).within(time.Minute)
	if o.err != nil {
		return o.result(false)
	}
	return afterHealing(o.took-closed, 2*time.Second)
}

// onPlatform moves a lab from a machine to a platform. It changes the environment and
// the drivers, which the cell has to itself because it is a process of its own.
func onPlatform(run func(*lab) result) func(*lab) result {
	return func(l *lab) result {
		fake := imdstest.NewECS()
		if l.cloud == imds.Azure {
			fake = imdstest.NewAppService()
		}
		l.fake, l.url = fake, listenApart(fake)
		for name, value := range fake.Env(l.url) {
			os.Setenv(name, value)
		}
		os.Setenv("CLOUDMETA_CREDENTIALS", "workload")
		if l.cloud == imds.AWS {
			drivers[ours], drivers[awsSDK] = driveOursOnECS, driveAWSOnECS
		}
		l.connect(must(clients.NewFence(l.url)))
		return run(l)
	}
}

func driveOursOnECS(f *clients.Fence, cloud imds.Cloud) driver {
	var attempts atomic.Int64
	trace := &imds.Trace{Attempt: func(context.Context, imds.Attempt) { attempts.Add(1) }}
	return keysDriver(func() int { return int(attempts.Load()) }, func() op {
		c := must(f.Cloudmeta(cloud, imds.Options{Trace: trace}))
		return func(ctx context.Context) (string, error) {
			keys, err := c.Credentials(ctx, nil)
			return keys.AccessKeyID, err
		}
	})
}

func driveAWSOnECS(f *clients.Fence, _ imds.Cloud) driver {
	return keysDriver(f.Dials, func() op {
		provider := must(f.AWSDefaultChain())
		return func(ctx context.Context) (string, error) {
			keys, err := provider.Retrieve(ctx)
			return keys.AccessKeyID, err
		}
	})
}

// keysDriver gives each read a client of its own, since a client caches the only
// value that there is to read.
func keysDriver(dials func() int, newClient func() op) driver {
	var mu sync.Mutex
	reads := map[int]op{0: newClient()}
	return driver{dials: dials, credential: reads[0], read: func(n int) op {
		mu.Lock()
		defer mu.Unlock()
		if reads[n] == nil {
			reads[n] = newClient()
		}
		return reads[n]
	}}
}
