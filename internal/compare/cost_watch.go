package main

import (
	"errors"
	"fmt"
	"slices"
	"sync"
)

func watchers(w *workshop) ([]line, error) {
	if err := w.runBench("-test.run=^TestWatchersSharePolls$"); err != nil {
		return nil, err
	}
	var lines []line
	for _, cloud := range threeClouds {
		one, hundred := w.median("Watchers", cloud, ours, "one"), w.median("Watchers", cloud, ours, "hundred")
		lines = append(lines, line{cloud: cloud, target: "as many for 100, within 1%", ours: result{
			Text:  fmt.Sprintf("%.0f with one watcher, %.0f with 100", one, hundred),
			Holds: hundred <= one*1.01,
		}})
	}
	return lines, nil
}

func footprint(w *workshop) ([]line, error) {
	path, err := w.benchBinary()
	if err != nil {
		return nil, err
	}
	// Nothing here is timed, so the clouds run side by side.
	outputs, errs := make([][]byte, len(threeClouds)), make([]error, len(threeClouds))
	var running sync.WaitGroup
	for i, cloud := range threeClouds {
		if slices.Contains(w.clouds, cloud) {
			running.Go(func() {
				outputs[i], errs[i] = w.command([]string{"GOMAXPROCS=1"}, path, "-test.run=^TestWatcherFootprint$/^"+string(cloud)+"$", "-span="+w.span.String())
			})
		}
	}
	running.Wait()
	if err := errors.Join(append(errs, parseFigures(string(slices.Concat(outputs...)), w.figures))...); err != nil {
		return nil, err
	}
	var lines []line
	for _, cloud := range threeClouds {
		get := func(unit string) float64 { return w.median("Footprint", cloud, ours, unit) }
		first, last := get("first-heap")/1024, get("last-heap")/1024
		before, after := get("first-goroutines"), get("last-goroutines")
		lines = append(lines, line{cloud: cloud, target: "flat: heap within 64 KiB, no more goroutines", ours: result{
			Text:  fmt.Sprintf("over %g h, heap %.0f to %.0f KiB, goroutines %.0f to %.0f", w.span.Hours(), first, last, before, after),
			Holds: last <= first+64 && after <= before,
			Cost:  last,
		}})
	}
	return lines, nil
}
