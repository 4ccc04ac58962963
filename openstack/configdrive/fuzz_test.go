package configdrive

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
)

// fuzzImages mutates a list of edits to real images. A whole image is too large
// to mutate well, and most of it is never read. Each edit is four bytes: which
// read to aim at, an offset within it, and the new value.
func fuzzImages(f *testing.F, names ...string) {
	var images [][]byte
	var reads [][]extent
	for i, name := range names {
		images = append(images, raw(name))
		reads = append(reads, readsFor(images[i], metaData))
		f.Add(uint8(i), uint32(0), []byte{})
		f.Add(uint8(i), uint32(20000), []byte{5, 70, 0, 0xff, 6, 2, 0, 1})
	}
	f.Fuzz(func(t *testing.T, which uint8, cut uint32, edits []byte) {
		i := int(which) % len(images)
		data := bytes.Clone(images[i])
		for ; len(edits) >= 4; edits = edits[4:] {
			e := reads[i][int(edits[0])%len(reads[i])]
			data[e.off+int64(le.Uint16(edits[1:]))%e.size] = edits[3]
		}
		explore(t, data[:len(data)-int(cut%uint32(len(data)))])
	})
}

func FuzzISO(f *testing.F) {
	fuzzImages(f, "link.iso.gz", "plain.iso.gz", "joliet-only.iso.gz", "awkward.iso.gz")
}

func FuzzFAT(f *testing.F) {
	fuzzImages(f, "awkward.vfat.gz", "nova.vfat.gz", "fat32.vfat.gz")
}

func FuzzUnpack(f *testing.F) {
	packed := gzipped(append(make([]byte, 5000), "data"...))
	f.Add(packed)
	f.Add(bytes.Repeat(packed, 2))
	f.Add([]byte("\xef\xbb\xbf" + base64.StdEncoding.EncodeToString(packed) + "\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		img, packed, err := unpack(t.Context(), inMemory(data))
		if err != nil {
			require.ErrorIs(t, err, ErrMalformed)
		}
		z, zErr := gzip.NewReader(bytes.NewReader(data))
		if zErr != nil {
			return
		}
		if want, zErr := io.ReadAll(io.LimitReader(z, maxImageSize)); zErr == nil && len(want) < maxImageSize {
			require.NoError(t, err)
			require.True(t, packed)
			require.True(t, bytes.Equal(want, must(img.readUpTo(0, len(want)+1))), "the image differs from what compress/gzip reads")
		}
	})
}
