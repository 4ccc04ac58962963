package configdrive

import (
	"context"
	"fmt"
	"io/fs"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// withHost runs test on a fake clock, against a host with a drive in sr0. It
// then unblocks the host and checks that nothing is left open or running.
func withHost(t *testing.T, test func(t *testing.T, h *fakeHost)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		h := newHost()
		h.addDevice("sr0", raw("nova.iso.gz"))
		test(t, h)
		select {
		case <-h.resume:
		default:
			h.unblock()
		}
		synctest.Wait()
		assert.Zero(t, h.open, "devices left open")
		abandoned.mu.Lock()
		defer abandoned.mu.Unlock()
		for dev, n := range abandoned.counts {
			if dev.host == h {
				t.Errorf("%s: %d operations still counted", dev.name, n)
			}
		}
	})
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// timesOut checks that call ends exactly at its deadline, naming sr0.
func timesOut[T any](t *testing.T, call func(context.Context) (T, error)) {
	t.Helper()
	start := time.Now()
	_, err := call(within(t, time.Second))
	wantError(t, err, "/dev/sr0: no answer", context.DeadlineExceeded)
	assert.Equal(t, time.Second, time.Since(start))
}

func TestFindOnBlockedDevice(t *testing.T) {
	for _, op := range []string{"open", "read"} {
		withHost(t, func(t *testing.T, h *fakeHost) {
			h.block(op + " dev/sr0")
			for range 20 {
				timesOut(t, func(ctx context.Context) (*Drive, error) { return Find(ctx, h) })
			}
			assert.Equal(t, maxAbandoned, h.count(&h.blocked, 0), "blocked goroutines")
			time.AfterFunc(time.Second, h.unblock)
			must(Find(within(t, 2*time.Second), h)).Close()
		})
	}
}

func TestBlockedPlacesDoNotHideTheDrive(t *testing.T) {
	for _, deadline := range []time.Duration{20 * time.Millisecond, time.Hour} {
		withHost(t, func(t *testing.T, h *fakeHost) {
			h.addDevice("vdb", raw("fat12.vfat.gz"))
			h.block("open mnt/config/openstack")
			h.block("read dev/sr0")
			for i := range 40 {
				h.addDevice(fmt.Sprint("dm-", i), nil)
				h.block(fmt.Sprint("open dev/dm-", i))
			}
			for range 2 * maxAbandoned {
				start := time.Now()
				d := must(Find(within(t, deadline), h))
				assert.Equal(t, "/dev/vdb", d.Path())
				assert.Less(t, time.Since(start), 2*headStart)
				d.Close()
			}
		})
	}
}

func TestSlowDeviceIsWaitedFor(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		h.setFault("read dev/sr0", func() error { time.Sleep(time.Second); return nil })
		must(Find(within(t, time.Minute), h)).Close()
	})
}

func TestReadsOfBlockedDevice(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		d := must(Find(t.Context(), h))
		defer d.Close()
		h.block("read dev/sr0")
		for range 3 {
			var wg sync.WaitGroup
			for range 20 {
				wg.Go(func() {
					timesOut(t, func(ctx context.Context) ([]byte, error) { return d.ReadFileContext(ctx, metaData) })
					timesOut(t, func(ctx context.Context) ([]fs.DirEntry, error) { return d.ReadDirContext(ctx, topDir) })
				})
			}
			wg.Wait()
		}
		assert.Equal(t, maxReads, h.count(&h.blocked, 0), "blocked goroutines")
		h.unblock()
		checkContents(t, d, hashes("nova"))
	})
}

func TestCloseDuringBlockedRead(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		d := must(Find(t.Context(), h))
		h.block("read dev/sr0")
		errs := make(chan error)
		for range 2 * maxReads {
			go func() { _, err := d.Open(metaData); errs <- err }()
		}
		synctest.Wait()

		start := time.Now()
		assert.NoError(t, d.Close())
		for range 2 * maxReads {
			wantError(t, <-errs, metaData, fs.ErrClosed)
		}
		assert.Zero(t, time.Since(start))
		_, err := d.ReadFileContext(t.Context(), metaData)
		wantError(t, err, metaData, fs.ErrClosed)
	})
}

func TestCloseThatBlocks(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		d := must(Find(t.Context(), h))
		h.block("close dev/sr0")
		start := time.Now()
		for range 2 {
			assert.NoError(t, d.Close())
			assert.Equal(t, closeWait, time.Since(start), "only the first Close waits")
		}
	})
}
