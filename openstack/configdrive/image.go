package configdrive

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
)

var le = binary.LittleEndian

// An image is the bytes of a volume. Its size may be unknown, as a device's
// is; reading past the end fails either way.
type image struct {
	*io.SectionReader
}

func newImage(r io.ReaderAt, size int64) image {
	return image{io.NewSectionReader(r, 0, size)}
}

// imageOf returns the image in f. A device reports a size of zero, which is taken
// to mean unknown.
func imageOf(f fs.File, info fs.FileInfo) (image, error) {
	r, ok := f.(io.ReaderAt)
	if !ok {
		return image{}, errors.New("the file does not implement io.ReaderAt")
	}
	if info.Size() > 0 || info.Mode().IsRegular() {
		return newImage(r, info.Size()), nil
	}
	return newImage(r, math.MaxInt64), nil
}

// readFull fills p from offset off. It is an error if the image ends first.
func (img image) readFull(p []byte, off int64) error {
	n, err := img.ReadAt(p, off)
	switch {
	case n == len(p):
		return nil
	case err == nil || errors.Is(err, io.EOF):
		return malformed("image is cut off: it ends before byte %d", off+int64(len(p)))
	default:
		return fmt.Errorf("reading at byte %d: %w", off, withoutPath(err))
	}
}

// readUpTo reads up to n bytes: fewer, if the image ends first.
func (img image) readUpTo(off int64, n int) ([]byte, error) {
	p := make([]byte, n)
	n, err := img.ReadAt(p, off)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return p[:n], nil
}

// An extent is a run of bytes in an image.
type extent struct{ off, size int64 }

// readExtents returns the contents of the extents, joined. The caller must limit
// their total size.
func (img image) readExtents(extents ...extent) ([]byte, error) {
	var size, end int64
	for _, e := range extents {
		size += e.size
		end = max(end, e.off+e.size)
	}
	// A damaged entry can claim any size, so before a large allocation, check that
	// the image really is that long.
	if size > 64<<10 {
		if err := img.readFull(make([]byte, 1), end-1); err != nil {
			return nil, err
		}
	}
	data := make([]byte, size)
	rest := data
	for _, e := range extents {
		if err := img.readFull(rest[:e.size], e.off); err != nil {
			return nil, err
		}
		rest = rest[e.size:]
	}
	return data, nil
}

func allZero(p []byte) bool { return bytes.Count(p, []byte{0}) == len(p) }
