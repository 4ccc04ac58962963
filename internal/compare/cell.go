package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime/metrics"
	"slices"
	"sync"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

// A scenario is a row that is measured on real sockets and the real clock.
type scenario struct {
	table, name, title string
	clouds             []imds.Cloud
	target             func(imds.Cloud) string
	peers              func(imds.Cloud) []string // nil is each cloud's usual one
	// alone is for a row that keeps the processor busy, and so would disturb others.
	alone bool
	run   func(*lab) result
	// beside is for a target that depends on the peer's result. It replaces Holds.
	beside func(ours, theirs result) bool
}

func scenarios() []scenario {
	return slices.Concat(inTable("faults", faultRows()), inTable("workload", workloadRows()), inTable("notice", noticeRows()), inTable("load", loadRows()))
}

func inTable(table string, rows []scenario) []scenario {
	for i := range rows {
		rows[i].table = table
	}
	return rows
}

func (s scenario) peersOn(cloud imds.Cloud) []string {
	if s.peers != nil {
		return s.peers(cloud)
	}
	return usualPeers[cloud]
}

// A cell is one client in one scenario. Each gets a process of its own, because
// Google's and Azure's clients keep state for the whole process.
type cell struct {
	scenario
	cloud  imds.Cloud
	client string
}

func (c cell) id() string { return fmt.Sprintf("%s/%s/%s", c.name, c.cloud, c.client) }

// cellsOf lists, for each cloud of each row, our cell and then the peers'.
func cellsOf(rows []scenario) []cell {
	var cells []cell
	for _, s := range rows {
		for _, cloud := range s.clouds {
			for _, client := range append([]string{ours}, s.peersOn(cloud)...) {
				cells = append(cells, cell{s, cloud, client})
			}
		}
	}
	return cells
}

func measureScenarios(ctx context.Context, s settings) []line {
	cells := slices.DeleteFunc(cellsOf(scenarios()), func(c cell) bool {
		return !s.wants(c.table, c.name) || !slices.Contains(s.clouds, c.cloud)
	})
	if len(cells) > 0 {
		progress("running %d cells, each for at most %v", len(cells), s.limit)
	}
	results := make([]result, len(cells))
	for i, c := range cells {
		if c.alone {
			results[i] = c.measure(ctx, s.limit)
		}
	}
	var running sync.WaitGroup
	for i, c := range cells {
		if !c.alone {
			running.Go(func() { results[i] = c.measure(ctx, s.limit) })
			time.Sleep(40 * time.Millisecond) // a process is busiest as it starts
		}
	}
	running.Wait()

	var lines []line
	var l line
	for i, c := range cells {
		if c.client == ours {
			l = line{table: c.table, row: c.name, title: c.title, cloud: c.cloud, target: c.target(c.cloud), ours: results[i]}
			if len(c.peersOn(c.cloud)) > 0 {
				continue
			}
		} else {
			l.peer, l.theirs = c.client, results[i]
			if c.beside != nil {
				l.ours.Holds = l.theirs.Err == "" && c.beside(l.ours, l.theirs)
			}
		}
		lines = append(lines, l)
	}
	return lines
}

func (c cell) measure(ctx context.Context, limit time.Duration) result {
	self, err := os.Executable()
	if err != nil {
		return result{Err: err.Error()}
	}
	ctx, cancel := context.WithTimeout(ctx, limit+5*time.Second) // it should stop itself first
	defer cancel()
	out, err := output(exec.CommandContext(ctx, self, "-cell", c.id(), "-limit", limit.String()))
	var r result
	if err == nil {
		err = json.Unmarshal(out, &r)
	}
	if err != nil {
		return result{Err: err.Error()}
	}
	return r
}

// output runs cmd, and puts what it printed in its error.
func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return out, nil
}

// heapLimit leaves room for the last doubling before it is noticed.
const heapLimit = 256 << 20

// measureHere runs a cell until it ends or passes a limit. The process must then
// exit, since not every client can be cancelled.
func measureHere(w io.Writer, id string, limit time.Duration) error {
	cells := cellsOf(scenarios())
	i := slices.IndexFunc(cells, func(c cell) bool { return c.id() == id })
	if i < 0 {
		return fmt.Errorf("no cell %q", id)
	}
	c, done := cells[i], make(chan result, 1)
	go func() { done <- c.run(newLab(c.cloud, c.client)) }()

	interval := 250 * time.Millisecond
	if c.alone {
		interval = 5 * time.Millisecond
	}
	timeout, tick := time.After(limit), time.Tick(interval)
	for {
		var r result
		select {
		case r = <-done:
		case <-timeout:
			r = result{Text: fmt.Sprintf("> %g s", limit.Seconds()), Faults: 1, Cost: limit.Seconds(), Stopped: true}
		case <-tick:
			if metric("/memory/classes/heap/objects:bytes") < heapLimit {
				continue
			}
			r = result{Text: fmt.Sprintf("heap > %d MiB", heapLimit>>20), Faults: 1, Cost: heapLimit, Stopped: true}
		}
		return json.NewEncoder(w).Encode(r)
	}
}

func metric(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
