package main

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

// median is NaN for a figure that no run gave, so that no target holds by it.
func (w *workshop) median(benchmark string, cloud imds.Cloud, client, unit string) float64 {
	values := w.figures[figure{benchmark, string(cloud), client, unit}]
	if len(values) == 0 {
		return math.NaN()
	}
	return percentile(values, 50)
}

func (w *workshop) speed(benchmark string, cloud imds.Cloud, client string) result {
	ns := w.median(benchmark, cloud, client, "ns/op")
	if math.IsNaN(ns) {
		return result{Err: fmt.Sprintf("Benchmark%s has no figure for %s", benchmark, client)}
	}
	text := fmt.Sprintf("%.0f ns", ns)
	if ns >= 1000 {
		text = span(time.Duration(ns))
	}
	return result{Text: fmt.Sprintf("%s, %.0f allocs", text, w.median(benchmark, cloud, client, "allocs/op")), Cost: ns}
}

// cachedLine judges our figure by the fastest official cache of credentials.
func (w *workshop) cachedLine(benchmark, mode string, cloud imds.Cloud) line {
	fastest := math.Inf(1)
	for _, c := range threeClouds {
		fastest = min(fastest, w.median("CachedCredential"+mode, c, "official", "ns/op"))
	}
	r := w.speed(benchmark+mode, cloud, ours)
	r.Text += fmt.Sprintf(", %.2f×", r.Cost/fastest)
	r.Holds = r.Cost <= fastest && w.median(benchmark+mode, cloud, ours, "allocs/op") == 0
	return line{cloud: cloud, ours: r, target: "0 allocs, ≤ 1.0× the fastest official credential"}
}

func cachedCredential(mode string) func(*workshop) ([]line, error) {
	return func(w *workshop) ([]line, error) {
		name := "CachedCredential" + mode
		if err := w.benchmark(name); err != nil {
			return nil, err
		}
		var lines []line
		for _, cloud := range threeClouds {
			l := w.cachedLine("CachedCredential", mode, cloud)
			l.peer, l.theirs = usualPeers[cloud][0], w.speed(name, cloud, "official")
			lines = append(lines, l)
		}
		floor := w.speed(name, imds.AWS, "floor")
		floor.Text = "floor, one clock read: " + floor.Text
		return append(lines, line{ours: floor}), nil
	}
}

func cachedInstance(mode string) func(*workshop) ([]line, error) {
	return func(w *workshop) ([]line, error) {
		if err := errors.Join(w.benchmark("CachedCredential"+mode), w.benchmark("CachedInstance"+mode)); err != nil {
			return nil, err
		}
		gcp := w.cachedLine("CachedInstance", mode, imds.GCP)
		gcp.peer, gcp.theirs = googleSDK, w.speed("CachedInstance"+mode, imds.GCP, "official")
		return []line{w.cachedLine("CachedInstance", mode, imds.AWS), gcp}, nil
	}
}

func uncachedRead(name string, clouds ...imds.Cloud) func(*workshop) ([]line, error) {
	bounds := map[imds.Cloud]float64{imds.AWS: 0.8, imds.GCP: 1}
	return func(w *workshop) ([]line, error) {
		if err := w.benchmark(name, "-test.cpu=1"); err != nil {
			return nil, err
		}
		var lines []line
		for _, cloud := range clouds {
			theirs, r, floor := w.speed(name, cloud, "official"), w.speed(name, cloud, ours), w.speed(name, cloud, "floor")
			r.Text += fmt.Sprintf(", %.2f× (floor, a bare `RoundTrip`: %v, %.2f×)", r.Cost/theirs.Cost, floor, floor.Cost/theirs.Cost)
			r.Holds = r.Cost <= bounds[cloud]*theirs.Cost
			lines = append(lines, line{cloud: cloud, peer: usualPeers[cloud][0], theirs: theirs, ours: r, target: fmt.Sprintf("≤ %.1f×", bounds[cloud])})
		}
		return lines, nil
	}
}
