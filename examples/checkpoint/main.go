// Checkpoint is a long job that loses no work to a Spot notice. It saves its progress
// when the cloud is about to take the machine, and goes on from there when it is next
// started. It runs unchanged on a laptop.
//
// The job is to count the primes below a limit.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"math/big"
	"os"
	"os/signal"
	"syscall"

	"github.com/cloudmeta/cloudmeta"
)

type progress struct {
	Next, Primes int64
}

func main() {
	file := flag.String("file", "checkpoint.json", "`path` of the checkpoint, on a disk that outlives the machine")
	limit := flag.Int64("limit", 100_000_000, "count the primes below this `number`")
	flag.Parse()

	ctx, stopSignals := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	ctx, stopNotices := cloudmeta.NotifyContext(ctx, nil)
	primes, err := countPrimes(ctx, *file, *limit)
	stopNotices()
	stopSignals()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(primes)
}

// countPrimes goes on from the checkpoint. If ctx ends first, it saves a new one and
// returns the cause.
func countPrimes(ctx context.Context, file string, limit int64) (int64, error) {
	p, err := load(file)
	if err != nil {
		return 0, err
	}
	for ; p.Next < limit; p.Next++ {
		if ctx.Err() != nil {
			if err := save(file, p); err != nil {
				return 0, err
			}
			return 0, fmt.Errorf("saved at %d: %w", p.Next, context.Cause(ctx))
		}
		if big.NewInt(p.Next).ProbablyPrime(0) { // exact for 64-bit numbers
			p.Primes++
		}
	}
	if p.Next > limit {
		return 0, fmt.Errorf("%s is already past the limit, at %d", file, p.Next)
	}
	return p.Primes, nil
}

func load(file string) (p progress, _ error) {
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return p, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &p)
	}
	return p, err
}

// save syncs a new file and renames it, since the power may go at any moment.
func save(file string, p progress) error {
	f, err := os.Create(file + ".tmp")
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(f).Encode(p), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), file)
}
