package configdrive

import (
	"bytes"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A recorder notes the reads of an image.
type recorder struct {
	*bytes.Reader
	reads []extent
}

func (r *recorder) ReadAt(p []byte, off int64) (int, error) {
	r.reads = append(r.reads, extent{off, int64(len(p))})
	return r.Reader.ReadAt(p, off)
}

// readsFor returns the parts of an image that reading a file depends on. The
// last one is the file, or its last fragment.
func readsFor(data []byte, name string) []extent {
	r := &recorder{Reader: bytes.NewReader(data)}
	v, _, err := openVolume(newImage(r, r.Size()))
	must(must(v, err).readFile(name))
	return r.reads
}

// explore reads everything that it can reach, and checks what must hold for any
// image at all.
func explore(t testing.TB, data []byte) {
	t.Helper()
	ok := func(err error) bool {
		if err != nil {
			require.ErrorIs(t, err, ErrMalformed)
			require.NotErrorIs(t, err, fs.ErrNotExist)
			require.False(t, strings.ContainsAny(err.Error(), `"{}`), "error %q quotes the drive", err)
		}
		return err == nil
	}
	v, err := volumeOf(data)
	if !ok(err) {
		return
	}
	for dirs, visited := []string{"."}, 0; len(dirs) > 0; dirs, visited = dirs[1:], visited+1 {
		require.LessOrEqual(t, visited, len(data)/slotSize, "more directories than the image has room for")
		entries, err := v.readDir(dirs[0])
		ok(err)
		for _, e := range entries {
			name := path.Join(dirs[0], e.Name())
			if e.IsDir() {
				dirs = append(dirs, name)
			} else if got, err := v.readFile(name); ok(err) {
				require.Equal(t, must(e.Info()).Size(), int64(len(got)), "size of %s", name)
			}
		}
	}
}

func TestTruncation(t *testing.T) {
	for _, f := range fixtures {
		t.Run(f.image, func(t *testing.T) {
			t.Parallel()
			data, want := raw(f.image), hashes(f.hashes)
			names := slices.Sorted(maps.Keys(want))
			check := func(length int64, name string) error {
				got, err := readFrom(data[:length], name)
				if err != nil {
					wantError(t, err, "cut off", ErrMalformed)
				} else {
					require.Equal(t, want[name], hash(got), "cut at %d: %s has wrong contents and no error", length, name)
				}
				return err
			}
			for i := range 200 {
				_ = check(int64(len(data)*i/200), names[i%len(names)])
			}
			var needed int64
			for _, e := range readsFor(data, userData) {
				needed = max(needed, e.off+e.size)
				for _, length := range []int64{e.off, e.off + 1, e.off + e.size/2, e.off + e.size - 1} {
					require.Error(t, check(length, userData), "cut at %d", length)
				}
			}
			assert.NoError(t, check(needed, userData), "cut after the file")
		})
	}
}

func TestTruncatedPacking(t *testing.T) {
	for _, data := range [][]byte{testdata("plain.iso.gz"), bytes.TrimRight(testdata("openstacksdk.iso.gz.b64"), "=\n")} {
		for length := len(data) - 1; length >= len(base64GzipMagic); length -= 1 + (len(data)-length)/8 {
			_, _, err := unpack(t.Context(), inMemory(data[:length]))
			wantError(t, err, "compressed image", ErrMalformed)
		}
	}
}

func TestRandomDamage(t *testing.T) {
	for i, f := range fixtures {
		t.Run(f.image, func(t *testing.T) {
			t.Parallel()
			data, random := raw(f.image), rand.New(rand.NewPCG(1, uint64(i)))
			var targets []int64 // the blank remainder of a sector is seldom read
			for _, e := range readsFor(data, userData) {
				for off := e.off; off < e.off+e.size; off++ {
					if !allZero(data[off : off+4]) {
						targets = append(targets, off)
					}
				}
			}
			for range 40 {
				original := map[int64]byte{}
				for range 1 + random.IntN(8) {
					off := targets[random.IntN(len(targets))]
					if _, ok := original[off]; !ok {
						original[off] = data[off]
					}
					data[off] = []byte{0, 0xff, data[off] + 1, byte(random.Uint32())}[random.IntN(4)]
				}
				explore(t, data)
				for off, b := range original {
					data[off] = b
				}
			}
		})
	}
}

// Losing the sector of a directory or table must never look like a missing or
// different file.
func TestLostSector(t *testing.T) {
	for i, f := range fixtures {
		t.Run(f.image, func(t *testing.T) {
			t.Parallel()
			data, random := raw(f.image), rand.NewChaCha8([32]byte{byte(i)})
			want, noticed := must(readFrom(data, metaData)), 0
			reads := readsFor(data, metaData)
			for _, e := range reads[:len(reads)-1] {
				for sector := range slices.Chunk(data[e.off:e.off+min(e.size, 4096)], 512) {
					original := bytes.Clone(sector)
					for _, lose := range []func([]byte){func(p []byte) { clear(p) }, func(p []byte) { _, _ = random.Read(p) }} {
						lose(sector)
						if got, err := readFrom(data, metaData); err != nil {
							wantError(t, err, "", ErrMalformed)
							noticed++
						} else {
							require.Equal(t, want, got, "sector in %v: wrong contents and no error", e)
						}
					}
					copy(sector, original)
				}
			}
			assert.NotZero(t, noticed, "no damage had any effect")
		})
	}
}
