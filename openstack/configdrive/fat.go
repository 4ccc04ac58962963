package configdrive

import (
	"errors"
	"math/bits"
)

const (
	bootSectorSize = 512
	firstCluster   = 2
	fixedRootStart = -1 // stands for the FAT12 or FAT16 root directory, which is in no cluster
)

// A fat is a FAT12, FAT16 or FAT32 volume. Offsets and sizes are in bytes.
type fat struct {
	img         image
	entryBits   int64   // bits in a table entry: 12, 16 or 32
	tables      []int64 // the allocation table, and its mirror if there is one
	tableSize   int64
	root        extent // FAT12 and FAT16 only
	rootStart   int64  // the root directory's first cluster, or fixedRootStart
	dataOffset  int64  // where the first cluster is
	clusterSize int64
	clusters    int64
}

// isFAT reports whether boot is a FAT boot sector. A damaged one counts too if it
// still has a config drive's label.
func isFAT(boot []byte) bool {
	if len(boot) < bootSectorSize {
		return false
	}
	return hasBootLabel(boot) ||
		string(boot[510:512]) == "\x55\xaa" && isSectorSize(le.Uint16(boot[11:])) && boot[16] != 0
}

func isSectorSize(n uint16) bool { return n >= 512 && n <= 4096 && bits.OnesCount16(n) == 1 }

// hasBootLabel looks for the label where FAT12 and FAT16 keep it, and where FAT32 does.
func hasBootLabel(boot []byte) bool { return isDriveLabel(boot[43:54]) || isDriveLabel(boot[71:82]) }

func openFAT(img image, boot []byte) (v *volume, labeled bool, err error) {
	labeled = hasBootLabel(boot)
	f, err := parseBootSector(img, boot)
	if err != nil {
		return nil, labeled, err
	}
	root := entry{fileInfo{mode: dirMode}, f.rootStart}
	data, err := f.directory(root)
	if err != nil {
		return nil, labeled, err
	}
	// Windows changes the label in the root directory and not in the boot sector.
	return &volume{format: f, root: root, foldCase: true}, labeled || hasRootLabel(data), nil
}

func parseBootSector(img image, boot []byte) (*fat, error) {
	var (
		sector       = int64(le.Uint16(boot[11:]))
		perCluster   = boot[13]
		reserved     = int64(le.Uint16(boot[14:]))
		tables       = int64(boot[16])
		rootEntries  = int64(le.Uint16(boot[17:]))
		sectors      = int64(le.Uint16(boot[19:]))
		tableSectors = int64(le.Uint16(boot[22:]))
		isFAT32      = tableSectors == 0
		errDamaged   = malformed("FAT boot sector is damaged")
	)
	if sectors == 0 {
		sectors = int64(le.Uint32(boot[32:]))
	}
	if isFAT32 {
		tableSectors = int64(le.Uint32(boot[36:]))
	}
	if !isSectorSize(uint16(sector)) || bits.OnesCount8(perCluster) != 1 ||
		reserved == 0 || tables == 0 || isFAT32 != (rootEntries == 0) {
		return nil, errDamaged
	}

	f := &fat{img: img, tableSize: tableSectors * sector, clusterSize: int64(perCluster) * sector, rootStart: fixedRootStart}
	first := reserved * sector
	f.tables = []int64{first, first + f.tableSize}[:min(tables, 2)]
	f.root = extent{first + tables*f.tableSize, rootEntries * slotSize}
	f.dataOffset = f.root.off + (f.root.size+sector-1)/sector*sector
	f.clusters = (sectors*sector - f.dataOffset) / f.clusterSize
	switch {
	case isFAT32:
		f.entryBits, f.rootStart = 32, int64(le.Uint32(boot[44:]))
		if unmirrored, active := boot[40]&0x80 != 0, int64(boot[40]&0x0f); unmirrored {
			if active >= tables {
				return nil, errDamaged
			}
			f.tables = []int64{first + active*f.tableSize}
		}
	case f.clusters < 4085:
		f.entryBits = 12
	default:
		f.entryBits = 16
	}
	// A cluster is usable only if the table has an entry for it, and its number is
	// below the reserved values.
	f.clusters = min(f.clusters, f.tableSize*8/f.entryBits-firstCluster, f.entryMask()-8-firstCluster)
	if f.clusters <= 0 {
		return nil, errDamaged
	}
	return f, nil
}

// entryMask returns the largest value of a table entry. The top eight values
// mark the end of a chain, and the one below them marks a bad cluster.
func (f *fat) entryMask() int64 { return 1<<min(f.entryBits, 28) - 1 }

func (f *fat) contents(file entry) ([]byte, error) {
	if file.size == 0 && file.start == 0 {
		return []byte{}, nil
	}
	// Some tools give an empty file a cluster.
	want := max(1, (file.size+f.clusterSize-1)/f.clusterSize)
	extents, got, err := f.followChain(file.start, want)
	if err != nil {
		return nil, err
	}
	if got < want {
		return nil, malformed("FAT cluster chain is shorter than its file")
	}
	extents[len(extents)-1].size -= want*f.clusterSize - file.size
	return f.img.readExtents(extents...)
}

func (f *fat) directory(dir entry) ([]byte, error) {
	if dir.start == fixedRootStart {
		return f.img.readExtents(f.root)
	}
	extents, _, err := f.followChain(dir.start, maxDirSize/f.clusterSize)
	if errors.Is(err, errLongChain) {
		return nil, malformed("FAT directory loops, or is larger than the limit of %d MiB", maxDirSize>>20)
	}
	if err != nil {
		return nil, err
	}
	return f.img.readExtents(extents...)
}

var errLongChain = malformed("FAT cluster chain loops, or is longer than its file")

// followChain returns the extents of the chain that starts at cluster, and its
// length in clusters. It fails if the chain is longer than limit.
func (f *fat) followChain(cluster, limit int64) (extents []extent, n int64, err error) {
	var caches [2]tableCache
	for ; n < limit; n++ {
		if cluster < firstCluster || cluster >= firstCluster+f.clusters {
			return nil, 0, malformed("FAT cluster chain leads to a free, bad or missing cluster")
		}
		off := f.dataOffset + (cluster-firstCluster)*f.clusterSize
		if last := len(extents) - 1; last >= 0 && extents[last].off+extents[last].size == off {
			extents[last].size += f.clusterSize
		} else {
			extents = append(extents, extent{off, f.clusterSize})
		}

		var next int64
		for i, table := range f.tables {
			value, err := f.tableEntry(&caches[i], table, cluster)
			if err != nil {
				return nil, 0, err
			}
			// Only a comparison with the mirror can reveal a link to the wrong cluster.
			if i > 0 && value != next {
				return nil, 0, malformed("the copies of the FAT disagree")
			}
			next = value
		}
		if next > f.entryMask()-8 {
			return extents, n + 1, nil
		}
		cluster = next
	}
	return nil, 0, errLongChain
}

// A tableCache holds the part of a table that was read last.
type tableCache struct {
	off, size int64
	buf       [512]byte
}

// tableEntry returns the entry for cluster in the table at the given offset.
func (f *fat) tableEntry(cache *tableCache, table, cluster int64) (int64, error) {
	off, size := cluster*f.entryBits/8, (f.entryBits+7)/8
	if off < cache.off || off+size > cache.off+cache.size {
		cache.off, cache.size = off, min(int64(len(cache.buf)), f.tableSize-off)
		if err := f.img.readFull(cache.buf[:cache.size], table+off); err != nil {
			return 0, err
		}
	}
	b := cache.buf[off-cache.off:]
	switch {
	case f.entryBits == 32:
		return int64(le.Uint32(b)) & f.entryMask(), nil
	case f.entryBits == 12 && cluster%2 == 1:
		return int64(le.Uint16(b) >> 4), nil
	default:
		return int64(le.Uint16(b)) & f.entryMask(), nil
	}
}
