package configdrive

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"io"
)

const (
	gzipMagic       = "\x1f\x8b"
	base64GzipMagic = "H4sI"

	// maxPackedSize limits the compressed input, which could otherwise be endless
	// and yet produce no output. It leaves room for an incompressible image
	// in base64 and UTF-16.
	maxPackedSize = 3 * maxImageSize
)

// unpack reports whether img is a gzip stream, possibly in base64, and if so
// returns the decompressed image. It reads the whole stream, to verify the checksum.
func unpack(ctx context.Context, img image) (unpacked image, packed bool, err error) {
	head, err := img.readUpTo(0, 512)
	if err != nil {
		return image{}, false, err
	}
	src := &packedSource{ctx: ctx, img: img}
	var r io.Reader = src
	if !bytes.HasPrefix(head, []byte(gzipMagic)) {
		src.off = int64(bomLen(head))
		if !bytes.HasPrefix(stripNonData(head[src.off:]), []byte(base64GzipMagic)) {
			return image{}, false, nil
		}
		r = base64.NewDecoder(base64.RawStdEncoding, base64Filter{bufio.NewReader(src)})
	}

	var pages sparseImage
	err = gunzip(ctx, &pages, bufio.NewReader(r))
	switch {
	case err == nil:
		return newImage(&pages, pages.size), true, nil
	case src.err != nil:
		err = src.err
	case errors.Is(err, ErrMalformed), errors.Is(err, ctx.Err()):
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		err = malformed("compressed image is cut off")
	default:
		err = malformed("compressed image is damaged: %v", err) // these errors quote offsets only
	}
	return image{}, true, err
}

// gunzip unpacks every member of a gzip stream. It ignores what follows them,
// such as a newline or the rest of a partition.
func gunzip(ctx context.Context, dst *sparseImage, src *bufio.Reader) error {
	var z gzip.Reader
	buf := make([]byte, 32<<10)
	for {
		if err := z.Reset(src); err != nil {
			return err
		}
		z.Multistream(false)
		for err := error(nil); !errors.Is(err, io.EOF); {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			var n int
			if n, err = z.Read(buf); err != nil && !errors.Is(err, io.EOF) {
				return err
			}
			if dst.size+int64(n) > maxImageSize {
				return malformed("unpacked image is larger than the limit of %d MiB", maxImageSize>>20)
			}
			dst.append(buf[:n])
		}
		if next, _ := src.Peek(len(gzipMagic)); string(next) != gzipMagic {
			return nil
		}
	}
}

// A packedSource reads an image from start to end. It records its own errors, so
// that unpack does not report a failed read as a damaged stream.
type packedSource struct {
	ctx context.Context
	img image
	off int64
	err error
}

func (s *packedSource) Read(p []byte) (int, error) {
	if s.err == nil {
		s.err = s.ctx.Err()
	}
	if s.err == nil && s.off > maxPackedSize {
		s.err = malformed("compressed image is larger than the limit of %d MiB", maxPackedSize>>20)
	}
	if s.err != nil {
		return 0, s.err
	}
	n, err := s.img.ReadAt(p, s.off)
	s.off += int64(n)
	if err != nil && !errors.Is(err, io.EOF) {
		s.err = err
	}
	return n, err
}

// bomLen returns the length of the byte order mark that text starts with, if any.
func bomLen(text []byte) int {
	for _, bom := range []string{"\xef\xbb\xbf", "\xff\xfe", "\xfe\xff"} {
		if bytes.HasPrefix(text, []byte(bom)) {
			return len(bom)
		}
	}
	return 0
}

// A base64Filter reads base64 text without the characters that stripNonData removes.
type base64Filter struct{ r io.Reader }

func (t base64Filter) Read(p []byte) (n int, err error) {
	for n == 0 && err == nil && len(p) > 0 {
		n, err = t.r.Read(p)
		n = len(stripNonData(p[:n]))
	}
	return n, err
}

// stripNonData removes, in place, white space, padding, and the zero bytes of
// UTF-16, which is what Windows PowerShell writes.
func stripNonData(text []byte) []byte {
	kept := text[:0]
	for _, c := range text {
		switch c {
		case ' ', '\t', '\r', '\n', '=', 0:
		default:
			kept = append(kept, c)
		}
	}
	return kept
}
