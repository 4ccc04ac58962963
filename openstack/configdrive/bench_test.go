package configdrive

import (
	"os"
	"testing"
)

// BenchmarkReadFile reads meta_data.json from devices of very different sizes.
func BenchmarkReadFile(b *testing.B) {
	for _, c := range []struct {
		name, image string
		size        int64
	}{
		{"iso-1MiB", "nova.iso.gz", 1 << 20},
		{"iso-64MiB", "partition-64m.iso.gz", 64 << 20},
		{"fat12-2MiB", "fat12.vfat.gz", 2 << 20},
		{"fat16-64MiB", "nova.vfat.gz", 64 << 20},
		{"fat32-64MiB", "fat32.vfat.gz", 64 << 20},
	} {
		b.Run(c.name, func(b *testing.B) {
			path := tempFile(b, raw(c.image))
			if err := os.Truncate(path, c.size); err != nil {
				b.Fatal(err)
			}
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
