package configdrive

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// BenchmarkReadFile reads meta_data.json from devices of very different sizes.
func BenchmarkReadFile(b *testing.B) {
	for _, c := range []struct {
		name, image string
		size        int64
	}{
		{name: "iso-1MiB", image: "nova.iso.gz", size: 1 << 20},
		{name: "iso-64MiB", image: "partition-64m.iso.gz", size: 64 << 20},
		{name: "fat12-2MiB", image: "fat12.vfat.gz", size: 2 << 20},
		{name: "fat16-64MiB", image: "nova.vfat.gz", size: 64 << 20},
		{name: "fat32-64MiB", image: "fat32.vfat.gz", size: 64 << 20},
	} {
		b.Run(c.name, func(b *testing.B) {
			path := tempFile(b, raw(c.image))
			require.NoError(b, os.Truncate(path, c.size))
			d := mustOpen(b, path)
			b.ReportAllocs()
			for b.Loop() {
				must(d.ReadFileContext(b.Context(), metaData))
			}
		})
	}
}

// BenchmarkOpenCompressed unpacks images of 0.5 MiB (ISO) and 64 MiB (FAT).
func BenchmarkOpenCompressed(b *testing.B) {
	for _, image := range []string{"nova.iso.gz", "nova.vfat.gz"} {
		b.Run(image, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				must(Open(b.Context(), "testdata/"+image)).Close()
			}
		})
	}
}
