package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

// A costRow is measured by building and running other programs.
type costRow struct {
	table, name, title string
	measure            func(*workshop) ([]line, error)
}

func costRows() []costRow {
	return []costRow{
		{"cost", "cached-credential", "A cached credential", cachedCredential("")},
		{"cost", "cached-credential-parallel", "A cached credential, on all cores", cachedCredential("Parallel")},
		{"cost", "cached-instance", "A cached `Instance` (Google's client caches only the ID, and never refreshes it)", cachedInstance("")},
		{"cost", "cached-instance-parallel", "A cached `Instance`, on all cores", cachedInstance("Parallel")},
		{"cost", "read", "An uncached read, on one core, with the rate limit off (AWS closes each connection)", uncachedRead("UncachedRead", imds.AWS, imds.GCP)},
		{"cost", "read-keep-alive", "The same, if AWS kept connections open", uncachedRead("UncachedReadKeepAlive", imds.AWS)},
		{"size", "size", "A program for one cloud", sizeByCloud},
		{"size", "size-all", "A program for every cloud that the library supports", sizeOfAll},
		{"size", "size-further", "Other programs", sizeOfFurtherClouds},
		{"size", "small-clouds", "Lines of code in the largest provider under `clouds/`, without tests", smallClouds},
		{"cost", "watchers", "Requests that one client sends in 10 simulated minutes", watchers},
		{"cost", "footprint", "A watching process, after a seventh of the simulated time and at the end", footprint},
	}
}

// A workshop builds programs in a temporary directory, and keeps their figures.
type workshop struct {
	settings
	ctx     context.Context
	dir     string
	figures map[figure][]float64
	sizes   map[string]size
}

type figure struct{ benchmark, cloud, client, unit string }

func measureCost(ctx context.Context, s settings) ([]line, error) {
	dir, err := os.MkdirTemp("", "compare")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	w := &workshop{s, ctx, dir, make(map[figure][]float64), make(map[string]size)}
	var lines []line
	var errs []error
	for _, row := range costRows() {
		if !s.wants(row.table, row.name) {
			continue
		}
		progress("measuring %s", row.name)
		measured, err := row.measure(w)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", row.name, err))
		}
		for _, l := range measured {
			if l.table, l.row, l.title = row.table, row.name, row.title; l.cloud == "" || slices.Contains(s.clouds, l.cloud) {
				lines = append(lines, l)
			}
		}
	}
	return lines, errors.Join(errs...)
}

// command runs a program for a bounded time.
func (w *workshop) command(env []string, name string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(w.ctx, 10*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = append(os.Environ(), env...)
	return output(cmd)
}

// benchBinary builds the package bench, once.
func (w *workshop) benchBinary() (string, error) {
	path := filepath.Join(w.dir, "bench.exe")
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	_, err := w.command(nil, "go", "test", "-c", "-o", path, "./bench")
	return path, err
}

func (w *workshop) runBench(args ...string) error {
	path, err := w.benchBinary()
	if err != nil {
		return err
	}
	out, err := w.command(nil, path, args...)
	if err != nil {
		return err
	}
	return parseFigures(string(out), w.figures)
}

// benchmark runs every client once and then starts over, so that a noisy spell
// falls on all of them.
func (w *workshop) benchmark(name string, args ...string) error {
	for key := range w.figures {
		if key.benchmark == name {
			return nil
		}
	}
	for range w.runs {
		if err := w.runBench(append(args, "-test.run=^$", "-test.bench=^Benchmark"+name+"$", "-test.benchtime="+w.benchtime.String())...); err != nil {
			return err
		}
	}
	return nil
}

// parseFigures reads lines such as
//
//	BenchmarkName/cloud=aws/client=official-2  1000  86 ns/op  0 allocs/op
func parseFigures(out string, into map[figure][]float64) error {
	for text := range strings.Lines(out) {
		fields := strings.Fields(text)
		if len(fields) < 4 || !strings.HasPrefix(text, "Benchmark") {
			continue
		}
		name, _, _ := strings.Cut(strings.TrimPrefix(fields[0], "Benchmark"), "-")
		benchmark, rest, _ := strings.Cut(name, "/cloud=")
		cloud, client, _ := strings.Cut(rest, "/client=")
		for i := 2; i+1 < len(fields); i += 2 {
			value, err := strconv.ParseFloat(fields[i], 64)
			if err != nil {
				return fmt.Errorf("reading %q: %w", text, err)
			}
			key := figure{benchmark, cloud, client, fields[i+1]}
			into[key] = append(into[key], value)
		}
	}
	return nil
}
