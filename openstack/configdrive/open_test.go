package configdrive

import (
	"bytes"
	"context"
	"encoding/base64"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func checkContents(t *testing.T, d *Drive, want map[string]string) {
	t.Helper()
	got, err := hashAll(d)
	require.NoError(t, err)
	assert.Equal(t, want, got, "hashes of the files")
}

func checkDrive(t *testing.T, d *Drive, want map[string]string) {
	t.Helper()
	checkContents(t, d, want)
	assert.NoError(t, fstest.TestFS(d, metaData))
	for _, name := range []string{"nothing", "openstack/latest/nothing", "nothing/at/all", metaData + "/nothing"} {
		_, err := d.ReadFileContext(t.Context(), name)
		wantError(t, err, name, fs.ErrNotExist)
		_, err = d.ReadDirContext(t.Context(), name)
		wantError(t, err, name, fs.ErrNotExist)
	}
	_, err := d.ReadFileContext(t.Context(), "openstack")
	wantError(t, err, "is a directory")
	_, err = d.ReadDirContext(t.Context(), metaData)
	wantError(t, err, "not a directory")
	_, err = d.ReadFileContext(t.Context(), "../drive")
	wantError(t, err, "../drive", fs.ErrInvalid)
}

func TestImages(t *testing.T) {
	for _, f := range fixtures {
		t.Run(f.image, func(t *testing.T) {
			t.Parallel()
			checkDrive(t, mustOpen(t, tempFile(t, raw(f.image))), hashes(f.hashes))
		})
	}
}

func TestCompressedImages(t *testing.T) {
	for image, sums := range map[string]string{"nova.iso.gz": "nova", "nova.vfat.gz": "nova", "openstacksdk.iso.gz.b64": "openstacksdk"} {
		t.Run(image, func(t *testing.T) {
			t.Parallel()
			path := filepath.Join("testdata", image)
			d := mustOpen(t, path)
			checkContents(t, d, hashes(sums))
			assert.Equal(t, path, d.Path())
		})
	}
}

func TestPackings(t *testing.T) {
	text := bytes.TrimSpace(testdata("openstacksdk.iso.gz.b64"))
	packed := must(base64.StdEncoding.DecodeString(string(text)))
	wrap := func(end string) []byte {
		return append(bytes.Join(slices.Collect(slices.Chunk(text, 76)), []byte(end)), end...)
	}
	utf16 := []byte("\xff\xfe")
	for _, c := range wrap("\r\n") {
		utf16 = append(utf16, c, 0)
	}
	unpacked, _, err := unpack(t.Context(), inMemory(packed))
	require.NoError(t, err)
	plain := must(unpacked.readUpTo(0, int(unpacked.Size())))

	for name, data := range map[string][]byte{
		"trailing newline":  slices.Concat(text, []byte("\n")),
		"wrapped":           wrap("\n"),
		"CRLF":              wrap("\r\n"),
		"BOM and CRLF":      slices.Concat([]byte("\xef\xbb\xbf"), wrap("\r\n")),
		"indented":          slices.Concat([]byte("\n  "), wrap("\n  ")),
		"no padding":        bytes.TrimRight(text, "="),
		"UTF-16":            utf16,
		"gzip then newline": slices.Concat(packed, []byte("\n")),
		"gzip then zeros":   slices.Concat(packed, make([]byte, 4096)),
		"two gzip members":  slices.Concat(gzipped(plain[:33333]), gzipped(plain[33333:])),
	} {
		t.Run(name, func(t *testing.T) {
			checkContents(t, mustOpen(t, tempFile(t, data)), hashes("openstacksdk"))
		})
	}
}

func copyToDir(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, mustOpen(t, "testdata/openstacksdk.iso.gz.b64")))
	return dir
}

func TestDirectory(t *testing.T) {
	checkDrive(t, mustOpen(t, copyToDir(t)), hashes("openstacksdk"))
}

func TestDirectoryFileLimit(t *testing.T) {
	dir := copyToDir(t)
	d := mustOpen(t, dir)
	resize := func(size int64) {
		require.NoError(t, os.Truncate(filepath.Join(dir, userData), size))
	}
	resize(maxFileSize)
	data, err := d.ReadFileContext(t.Context(), userData)
	require.NoError(t, err)
	assert.Equal(t, maxFileSize, len(data))
	resize(maxFileSize + 1)
	_, err = d.ReadFileContext(t.Context(), userData)
	wantError(t, err, "16 MiB", ErrMalformed)
	_, err = d.Open(userData)
	wantError(t, err, "16 MiB", ErrMalformed)
}

func TestUnmountedDirectoryIsNotAMissingFile(t *testing.T) {
	dir := copyToDir(t)
	d := mustOpen(t, dir)
	require.NoError(t, os.RemoveAll(filepath.Join(dir, topDir)))
	_, err := d.ReadFileContext(t.Context(), userData)
	wantError(t, err, "unmounted", ErrNoDrive)
}

func TestOpenMissing(t *testing.T) {
	for _, path := range []string{"", "testdata/nothing", "testdata/README.md/nothing"} {
		_, err := Open(t.Context(), path)
		wantError(t, err, path, ErrNoDrive, fs.ErrNotExist)
	}
}

func TestOpenSomethingElse(t *testing.T) {
	packed := testdata("nova.iso.gz")
	badSum := bytes.Clone(packed)
	badSum[len(badSum)-6]++
	badText := testdata("openstacksdk.iso.gz.b64")
	badText[1000] = '*'
	for name, c := range map[string]struct {
		data []byte
		text string
	}{
		"empty":        {text: "neither ISO 9660 nor FAT"},
		"JSON":         {data: []byte(`{"admin_pass": "x"}`), text: "neither ISO 9660 nor FAT"},
		"blank":        {data: make([]byte, 1<<16), text: "neither ISO 9660 nor FAT"},
		"gzip of text": {data: gzipped([]byte("text")), text: "neither ISO 9660 nor FAT"},
		"cut gzip":     {data: packed[:len(packed)-1], text: "cut off"},
		"bad checksum": {data: badSum, text: "checksum"},
		"bad base64":   {data: badText, text: "base64"},
	} {
		t.Run(name, func(t *testing.T) {
			path := tempFile(t, c.data)
			_, err := Open(t.Context(), path)
			wantError(t, err, c.text, ErrMalformed)
			wantError(t, err, path, ErrMalformed)
		})
	}
}

func TestUnpackedImageLimit(t *testing.T) {
	t.Parallel()
	bomb := bytes.Repeat(gzipped(make([]byte, 1<<20)), maxImageSize>>20+1)
	_, err := Open(t.Context(), tempFile(t, bomb))
	wantError(t, err, "128 MiB", ErrMalformed)
}

func TestUnpackKeepsNoBlankPages(t *testing.T) {
	data := make([]byte, 1<<20)
	data[5000], data[len(data)-1] = 1, 2
	img, _, err := unpack(t.Context(), inMemory(gzipped(data)))
	require.NoError(t, err)
	assert.True(t, bytes.Equal(data, must(img.readUpTo(0, 2<<20))), "the unpacked image differs")
	r, _, _ := img.Outer()
	assert.Len(t, r.(*sparseImage).pages, 2)
}

func TestContextBoundsOnlyItsCall(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	path := tempFile(t, raw("nova.iso.gz"))
	d := must(Open(ctx, path))
	defer d.Close()
	cancel()

	_, err := Open(ctx, path)
	wantError(t, err, path, context.Canceled)
	_, err = Find(ctx, fstest.MapFS{})
	wantError(t, err, "", context.Canceled)
	_, _, err = unpack(ctx, inMemory(testdata("nova.iso.gz")))
	wantError(t, err, "", context.Canceled)
	_, err = d.ReadFileContext(ctx, metaData)
	wantError(t, err, path, context.Canceled)
	checkContents(t, d, hashes("nova"))
}

func TestConcurrentReads(t *testing.T) {
	want := hashes("nova")
	for _, image := range []string{"nova.iso.gz", "nova.vfat.gz"} {
		d := mustOpen(t, tempFile(t, raw(image)))
		var wg sync.WaitGroup
		for name, sum := range want {
			wg.Go(func() {
				data, err := d.ReadFileContext(t.Context(), name)
				assert.NoError(t, err)
				assert.Equal(t, sum, hash(data), "%s in %s", name, image)
			})
		}
		wg.Wait()
	}
}

func TestModTime(t *testing.T) {
	want := time.Date(2024, 2, 29, 12, 34, 56, 0, time.UTC)
	for _, image := range []string{"awkward.iso.gz", "awkward.vfat.gz"} {
		info := must(fs.Stat(mustOpen(t, "testdata/"+image), userData))
		assert.WithinDuration(t, want, info.ModTime(), 0, image)
	}
}
