package clouds_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

// chaosEffects leave out the empty 200 and the 404, which on an optional key are true
// answers. The conformance check covers those.
func chaosEffects() []imdstest.Effect {
	return []imdstest.Effect{
		imdstest.Hang(), imdstest.Blackhole(), imdstest.Refuse(), imdstest.Reset(), imdstest.CutOff(), imdstest.HTML(),
		imdstest.Status(401), imdstest.Status(403), imdstest.Status(500), imdstest.Status(503), imdstest.Throttle(2 * time.Second),
		imdstest.Delay(3 * time.Second), imdstest.Queue(200 * time.Millisecond), imdstest.Redirect("http://elsewhere.invalid/"),
	}
}

// chaosReads return what must be the same on every success.
var chaosReads = []func(context.Context, *imds.Client) (any, error){
	func(ctx context.Context, c *imds.Client) (any, error) {
		in, err := c.Instance(ctx)
		in.Freshness = imds.Freshness{}
		return in, err
	},
	func(ctx context.Context, c *imds.Client) (any, error) {
		network, err := c.Network(ctx)
		return network.Addresses, err
	},
	func(ctx context.Context, c *imds.Client) (any, error) {
		tags, err := c.Tags(ctx)
		return tags.Values, err
	},
	func(ctx context.Context, c *imds.Client) (any, error) {
		credentials, err := c.Credentials(ctx, nil)
		return credentials.Expires.After(time.Now()), err
	},
	func(ctx context.Context, c *imds.Client) (any, error) { return c.UserData(ctx) },
	func(ctx context.Context, c *imds.Client) (any, error) { return c.SSHKeys(ctx) },
}

// TestChaos plays seeded schedules of overlapping faults against callers and a watch
// on one client. The fake clock also fails a schedule that leaves a goroutine behind.
func TestChaos(t *testing.T) {
	const stormLasts, recoveryTakes = 2 * time.Minute, time.Minute
	for _, c := range allClouds {
		for seed := range uint64(30) {
			tb.Run(t, fmt.Sprint(c.name(), "/", seed), func(t *testing.T) {
				dice := rand.New(rand.NewPCG(seed, 0))
				upTo := func(d time.Duration) time.Duration { return 1 + time.Duration(dice.Int64N(int64(d))) }
				healthy, _ := c.start(t, nil)
				client, server := c.start(t, nil)
				server.Update(func(m *imdstest.Machine) { m.CredentialLifetime = time.Minute })
				paths := append(slices.Sorted(maps.Keys(c.provider().About.Sample.Paths)), c.feedPath, "api/token")
				for range 8 {
					effects := chaosEffects()
					fault := imdstest.Fault{Effect: effects[dice.IntN(len(effects))], After: upTo(stormLasts/2) - 1, For: upTo(stormLasts / 2)}
					if dice.IntN(2) == 0 {
						fault.Path = paths[dice.IntN(len(paths))]
					}
					server.Inject(fault)
				}

				var running sync.WaitGroup
				calm := time.Now().Add(stormLasts + recoveryTakes)
				for _, read := range chaosReads {
					want, err := read(t.Context(), healthy)
					if errors.Is(err, errors.ErrUnsupported) {
						continue
					}
					deadline, pause := upTo(10*time.Second), time.Second+upTo(10*time.Second)
					running.Go(func() {
						for ; time.Now().Before(calm); time.Sleep(pause) {
							tb.Takes(t, 0, deadline, func() {
								if got, err := read(tb.Deadline(t, deadline), client); err == nil {
									assert.Equal(t, want, got)
								} else {
									assert.NotContains(t, []string{"other", "not_found", "no_identity"}, imds.ErrorKind(err), "%v", err)
								}
							})
						}
						assert.NoError(t, tb.Err(read(t.Context(), client)), "after the faults")
					})
				}
				if c.event != "" {
					watchThroughChaos(t, c, client, server, upTo(stormLasts), calm)
				}
				running.Wait()
			})
		}
	}
}

// watchThroughChaos requires an event to be added once, after it is published, and kept.
func watchThroughChaos(t *testing.T, c cloud, client *imds.Client, server *imdstest.Server, publishAfter time.Duration, calm time.Time) {
	published := time.Now().Add(publishAfter)
	time.AfterFunc(publishAfter, func() { assert.NoError(t, tb.Err(server.Publish(imdstest.Event{Code: c.event}))) })
	var added []imds.EventKind
	var last imds.Update
	for u, err := range client.Watch(tb.Deadline(t, time.Until(calm)), nil) {
		if err != nil {
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			break
		}
		for _, e := range u.Added {
			added = append(added, e.Kind)
			assert.False(t, time.Now().Before(published), "a fault passed for an event")
		}
		assert.Empty(t, u.Removed)
		last = u
	}
	assert.Equal(t, []imds.EventKind{c.kind}, added)
	assert.NoError(t, last.Err, "after the faults")
}
