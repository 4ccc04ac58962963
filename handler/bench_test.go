package handler_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/cloudmeta/cloudmeta/handler"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

// BenchmarkNoticeToDrain measures from the moment that the client has parsed a
// notice, which is before the watch's update, to the call of Drain. Each notice
// replaces the one before, and the record is kept in a file.
func BenchmarkNoticeToDrain(b *testing.B) {
	notices := 0
	provider := imds.Provider{Cloud: "bench", Feeds: []imds.Feed{{
		Name: "spot", Interval: 5 * time.Millisecond,
		Poll: func(context.Context, *imds.Conn) ([]imds.Event, error) {
			notices++
			return []imds.Event{{ID: strconv.Itoa(notices), Kind: imds.KindPreempt}}, nil
		},
	}}}
	ctx, stop := context.WithCancel(b.Context())
	latencies := make(chan time.Duration)
	h := tb.Must(handler.New(tb.Client(b, provider, imdstest.NewAWS()), handler.Options{
		Store: handler.File(b.TempDir() + "/state.json"), BootID: "boot",
		Drain: func(_ context.Context, n handler.Notice) error {
			select {
			case latencies <- time.Since(n.FirstSeen):
			case <-ctx.Done():
			}
			return nil
		},
	}))(b)
	result := make(chan error)
	go func() { result <- h.Run(ctx) }()

	var all []time.Duration
	for b.Loop() {
		all = append(all, <-latencies)
	}
	stop()
	if err := <-result; err != nil {
		b.Fatal(err)
	}
	slices.Sort(all)
	b.ReportMetric(0, "ns/op") // It would only be the feed's interval.
	b.ReportMetric(float64(all[len(all)/2].Microseconds()), "median-µs")
	b.ReportMetric(float64(all[len(all)*99/100].Microseconds()), "p99-µs")
}
