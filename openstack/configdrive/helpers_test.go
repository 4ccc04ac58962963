package configdrive

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	metaData = "openstack/latest/meta_data.json"
	userData = "openstack/latest/user_data"
)

// fixtures pairs each image with the list of its files' hashes.
var fixtures = []struct{ image, hashes string }{
	{image: "nova.iso.gz", hashes: "nova"},
	{image: "nova.vfat.gz", hashes: "nova"},
	{image: "fat12.vfat.gz", hashes: "nova"},
	{image: "fat32.vfat.gz", hashes: "nova"},
	{image: "fat16-4k-sector.vfat.gz", hashes: "nova"},
	{image: "joliet-only.iso.gz", hashes: "nova"},
	{image: "rockridge-only.iso.gz", hashes: "nova"},
	{image: "partition-64m.iso.gz", hashes: "nova"},
	{image: "awkward.iso.gz", hashes: "awkward"},
	{image: "awkward.vfat.gz", hashes: "awkward"},
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// from returns the part of data that starts with prefix.
func from(data, prefix []byte) []byte {
	i := bytes.Index(data, prefix)
	if i < 0 {
		panic(fmt.Sprintf("%q not found", prefix))
	}
	return data[i:]
}

func testdata(name string) []byte { return must(os.ReadFile(filepath.Join("testdata", name))) }

var rawImages sync.Map

// raw returns a copy of an image's first 2 MiB, which hold all of its files,
// without most of the blank space at the end.
func raw(name string) []byte {
	data, ok := rawImages.Load(name)
	if !ok {
		all := must(io.ReadAll(io.LimitReader(must(gzip.NewReader(bytes.NewReader(testdata(name)))), 2<<20)))
		used := len(all)
		for bytes.HasSuffix(all[:used], zeroPage[:]) {
			used -= pageSize
		}
		data = all[:min(len(all), used+16<<10)]
		rawImages.Store(name, data)
	}
	return bytes.Clone(data.([]byte))
}

func hashes(name string) map[string]string {
	sums := map[string]string{}
	for line := range strings.Lines(string(testdata(name + ".sha256"))) {
		sum, file, _ := strings.Cut(strings.TrimSpace(line), "  ")
		sums[file] = sum
	}
	return sums
}

func hash(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func hashAll(fsys fs.FS) (map[string]string, error) {
	sums := map[string]string{}
	return sums, fs.WalkDir(fsys, ".", func(name string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() {
			return err
		}
		data, err := fs.ReadFile(fsys, name)
		sums[name] = hash(data)
		return err
	})
}

func inMemory(data []byte) image { return newImage(bytes.NewReader(data), int64(len(data))) }

func volumeOf(data []byte) (*volume, error) {
	v, _, err := openVolume(inMemory(data))
	return v, err
}

func readFrom(data []byte, name string) ([]byte, error) {
	v, err := volumeOf(data)
	if err != nil {
		return nil, err
	}
	return v.readFile(name)
}

func tempFile(t testing.TB, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "drive")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func mustOpen(t testing.TB, path string) *Drive {
	t.Helper()
	d, err := Open(t.Context(), path)
	require.NoError(t, err)
	t.Cleanup(func() { d.Close() })
	return d
}

func gzipped(data []byte) []byte {
	var buf bytes.Buffer
	z := must(gzip.NewWriterLevel(&buf, gzip.BestSpeed))
	must(z.Write(data))
	z.Close()
	return buf.Bytes()
}

// wantError checks that err contains text and matches every error in want. It
// also checks that err matches none of the other errors that callers test for.
func wantError(t testing.TB, err error, text string, want ...error) {
	t.Helper()
	require.ErrorContains(t, err, text)
	for _, target := range want {
		assert.ErrorIs(t, err, target)
	}
	for _, target := range []error{ErrNoDrive, ErrMalformed, fs.ErrNotExist, fs.ErrPermission} {
		if !slices.Contains(want, target) {
			assert.NotErrorIs(t, err, target)
		}
	}
}
