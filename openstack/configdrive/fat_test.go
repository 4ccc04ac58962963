package configdrive

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A fatEditor damages a FAT16 or FAT32 image.
type fatEditor struct {
	*fat
	bytes []byte
}

func (e fatEditor) start(name string) int64 { return entryOf(e.bytes, name).start }

func (e fatEditor) cluster(n int64) []byte {
	return e.bytes[e.dataOffset+(n-firstCluster)*e.clusterSize:][:e.clusterSize]
}

// slot returns the slot n places after that of a short name in dir.
func (e fatEditor) slot(dir, short string, n int) []byte {
	in := e.bytes[e.dataOffset+(e.start(dir)-firstCluster)*e.clusterSize:]
	return in[bytes.Index(in, []byte(short))+n*slotSize:][:slotSize]
}

func (e fatEditor) link(cluster, next int64, tables ...int64) {
	for _, table := range tables {
		copy(e.bytes[table+cluster*e.entryBits/8:], le.AppendUint32(nil, uint32(next))[:e.entryBits/8])
	}
}

func editFAT(image string) fatEditor {
	data := raw(image)
	return fatEditor{must(volumeOf(data)).format.(*fat), data}
}

func TestDamagedFAT(t *testing.T) {
	const latest = "openstack/latest"
	file := func(e fatEditor, n int) []byte { return e.slot(latest, "USER_D~1", n) }
	dir := func(e fatEditor) []byte { return e.slot("openstack", "LATEST  ", 0) }
	for name, c := range map[string]struct {
		wantErr string
		damage  func(e fatEditor)
	}{
		"file past the limit": {
			wantErr: "16 MiB",
			damage:  func(e fatEditor) { le.PutUint32(file(e, 0)[28:], 1<<32-1) },
		},
		"short chain": {
			wantErr: "shorter than its file",
			damage:  func(e fatEditor) { le.PutUint32(file(e, 0)[28:], maxFileSize) },
		},
		"file loops": {
			wantErr: "loops",
			damage:  func(e fatEditor) { n := e.start(userData); e.link(n, n, e.tables...) },
		},
		"directory loops": {
			wantErr: "loops",
			damage:  func(e fatEditor) { n := e.start(latest); e.link(n, n, e.tables...) },
		},
		"free cluster": {
			wantErr: "free, bad or missing",
			damage:  func(e fatEditor) { e.link(e.start(latest), 0, e.tables...) },
		},
		"bad cluster": {
			wantErr: "free, bad or missing",
			damage:  func(e fatEditor) { e.link(e.start(latest), e.entryMask()-8, e.tables...) },
		},
		"tables disagree": {
			wantErr: "disagree",
			damage:  func(e fatEditor) { e.link(e.start(userData), 3, e.tables[1]) },
		},
		"wrong checksum":     {wantErr: "checksum", damage: func(e fatEditor) { file(e, -1)[checksumOffset]++ }},
		"short name changed": {wantErr: "checksum", damage: func(e fatEditor) { file(e, 0)[0]++ }},
		"piece missing":      {wantErr: "incomplete", damage: func(e fatEditor) { file(e, -1)[0]++ }},
		"too many pieces":    {wantErr: "incomplete", damage: func(e fatEditor) { file(e, -1)[0] = 0x7f }},
		"orphaned long name": {wantErr: "incomplete", damage: func(e fatEditor) { file(e, 0)[0] = slotDeleted }},
		"early end mark":     {wantErr: "end mark", damage: func(e fatEditor) { file(e, -1)[0] = slotEnd }},
		"file marked a label": {
			wantErr: "attributes",
			damage:  func(e fatEditor) { file(e, 0)[attrOffset] = attrLabel },
		},
		"blank directory": {
			wantErr: "no FAT directory",
			damage:  func(e fatEditor) { clear(e.cluster(e.start(latest))) },
		},
		"directory is its parent": {
			wantErr: "cycle",
			damage:  func(e fatEditor) { le.PutUint16(dir(e)[26:], uint16(e.start("openstack"))) },
		},
		"directory marked a file": {wantErr: "marked as a file", damage: func(e fatEditor) { dir(e)[attrOffset] = 0 }},
		"blank root":              {wantErr: "blank", damage: func(e fatEditor) { clear(e.bytes[e.root.off:][:512]) }},
		"no sector size":          {wantErr: "boot sector", damage: func(e fatEditor) { clear(e.bytes[11:13]) }},
		"no cluster size":         {wantErr: "boot sector", damage: func(e fatEditor) { e.bytes[13] = 0 }},
		"no tables":               {wantErr: "boot sector", damage: func(e fatEditor) { e.bytes[16] = 0 }},
	} {
		for _, image := range []string{"nova.vfat.gz", "fat32.vfat.gz"} {
			t.Run(name+"/"+image, func(t *testing.T) {
				e := editFAT(image)
				c.damage(e)
				_, err := readFrom(e.bytes, userData)
				wantError(t, err, c.wantErr, ErrMalformed)
			})
		}
	}
}

func TestFATVariations(t *testing.T) {
	for name, change := range map[string]func(e fatEditor){
		"only the second table is in use": func(e fatEditor) {
			clear(e.bytes[e.tables[0]:][:e.tableSize])
			e.bytes[40] = 0x81
		},
		"reserved bits in the table": func(e fatEditor) { e.link(e.start(userData), 0xfffffff8, e.tables...) },
		"case not recorded":          func(e fatEditor) { e.slot("openstack", "LATEST  ", 0)[12] = 0 },
		"leftover ISO descriptors": func(e fatEditor) {
			copy(e.bytes[firstDescriptor*isoSector:], "\x01CD001")
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := editFAT("fat32.vfat.gz")
			change(e)
			checkContents(t, mustOpen(t, tempFile(t, e.bytes)), hashes("nova"))
		})
	}
}

func TestFATSkipsDeletedFiles(t *testing.T) {
	e := editFAT("nova.vfat.gz")
	piece, slot := e.slot("openstack/latest", "USER_D~1", -1), e.slot("openstack/latest", "USER_D~1", 0)
	piece[0], slot[0] = slotDeleted, slotDeleted
	want := hashes("nova")
	delete(want, userData)
	checkContents(t, mustOpen(t, tempFile(t, e.bytes)), want)
}

func TestFATIgnoresCase(t *testing.T) {
	data := raw("fat12.vfat.gz")
	got, err := readFrom(data, "OpenStack/LATEST/Meta_Data.JSON")
	require.NoError(t, err)
	assert.Equal(t, must(readFrom(data, metaData)), got)
}
