package configdrive

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func putBothEndian(b []byte, n int64) {
	le.PutUint32(b, uint32(n))
	binary.BigEndian.PutUint32(b[4:], uint32(n))
}

func entryOf(data []byte, name string) entry { return must(must(volumeOf(data)).lookup(name)) }

// recordOf returns the part of data that is the record of dir/name.
func recordOf(data []byte, dir, name string) isoRecord {
	v := must(volumeOf(data))
	f, parent, continuationsLeft := v.format.(*iso), must(v.lookup(dir)), maxDirContinuations
	for _, r := range must(f.records(parent)) {
		if must(f.parse(r, &continuationsLeft)).name == name {
			return isoRecord(from(data[parent.start*isoSector:], r)[:len(r)])
		}
	}
	panic("no record for " + name)
}

func TestDamagedISO(t *testing.T) {
	file := func(data []byte) isoRecord { return recordOf(data, "openstack/latest", "user_data") }
	dir := func(data []byte) isoRecord { return recordOf(data, "openstack", "latest") }
	for name, c := range map[string]struct {
		wantErr string
		damage  func(data []byte)
	}{
		"file past the limit": {
			wantErr: "16 MiB",
			damage:  func(d []byte) { putBothEndian(file(d)[10:], maxFileSize+1) },
		},
		"file past the volume": {
			wantErr: "outside the volume",
			damage:  func(d []byte) { putBothEndian(file(d)[10:], 1<<20) },
		},
		"file at sector zero": {
			wantErr: "outside the volume",
			damage:  func(d []byte) { putBothEndian(file(d)[2:], 0) },
		},
		"sizes disagree": {wantErr: "position or size", damage: func(d []byte) { file(d)[10]-- }},
		"file in many extents": {
			wantErr: "not a plain file",
			damage:  func(d []byte) { file(d)[flagsOffset] |= flagMultiExtent },
		},
		"record of length zero": {wantErr: "is damaged", damage: func(d []byte) { file(d)[0] = 0 }},
		"record swallows next": {
			wantErr: "damaged",
			damage: func(d []byte) {
				recordOf(d, "openstack/latest", "network_data.json")[0] = 254
			},
		},
		"huge directory": {wantErr: "2 MiB", damage: func(d []byte) { putBothEndian(dir(d)[10:], 1<<31) }},
		"empty directory": {
			wantErr: "no ISO 9660 directory",
			damage:  func(d []byte) { putBothEndian(dir(d)[10:], 0) },
		},
		"blank directory": {
			wantErr: "no ISO 9660 directory",
			damage: func(d []byte) {
				clear(d[entryOf(d, "openstack/latest").start*isoSector:][:isoSector])
			},
		},
		"directory is its parent": {
			wantErr: "cycle",
			damage:  func(d []byte) { putBothEndian(dir(d)[2:], entryOf(d, "openstack").start) },
		},
		"directory is the root": {
			wantErr: "cycle",
			damage:  func(d []byte) { putBothEndian(dir(d)[2:], entryOf(d, ".").start) },
		},
		"directory marked a file": {wantErr: "marked as a file", damage: func(d []byte) { dir(d)[flagsOffset] = 0 }},
		"no primary descriptor":   {wantErr: "no primary", damage: func(d []byte) { d[firstDescriptor*isoSector] = 9 }},
	} {
		for _, image := range []string{"rockridge-only.iso.gz", "joliet-only.iso.gz"} {
			t.Run(name+"/"+image, func(t *testing.T) {
				data := raw(image)
				c.damage(data)
				_, err := readFrom(data, userData)
				wantError(t, err, c.wantErr, ErrMalformed)
			})
		}
	}
}

func TestIntactEntriesOfDamagedDirectory(t *testing.T) {
	data := raw("nova.iso.gz")
	recordOf(data, "openstack/latest", "user_data")[10]++
	v := must(volumeOf(data))
	got, err := v.readFile(metaData)
	require.NoError(t, err)
	assert.Equal(t, hashes("nova")[metaData], hash(got))
	_, err = v.readDir("openstack/latest")
	wantError(t, err, "damaged", ErrMalformed)
}

func TestJolietCoversForDamagedPrimaryRoot(t *testing.T) {
	data := raw("nova.iso.gz")
	clear(data[entryOf(data, ".").start*isoSector:][:isoSector])
	checkContents(t, mustOpen(t, tempFile(t, data)), hashes("nova"))
}

func TestJolietExposesChangedName(t *testing.T) {
	data := raw("nova.iso.gz")
	area := recordOf(data, "openstack/latest", "user_data").systemUse()
	from(area, []byte("user_data"))[0]++
	_, err := readFrom(data, userData)
	wantError(t, err, "Joliet lists the name", ErrMalformed)
}

func TestDamagedContinuationArea(t *testing.T) {
	long := string(bytes.Repeat([]byte("long"), 60))
	for text, damage := range map[string]func(data, field []byte){
		"loop": func(data, field []byte) {
			putBothEndian(field[20:], int64(len(field)))
			copy(data[le.Uint32(field[4:])*isoSector+le.Uint32(field[12:]):], field)
		},
		"outside the volume": func(_, field []byte) { putBothEndian(field[4:], 1<<30) },
		"field is damaged":   func(_, field []byte) { putBothEndian(field[20:], 1<<31) },
		"Rock Ridge":         func(_, field []byte) { field[0] = 'X' }, // the name is left unfinished
	} {
		data := raw("awkward.iso.gz")
		area := recordOf(data, ".", long).systemUse()
		damage(data, from(area, []byte("CE\x1c\x01"))[:28])
		_, err := readFrom(data, long)
		wantError(t, err, text, ErrMalformed)
	}
}

func TestUnusableNames(t *testing.T) {
	for _, name := range []string{"../../etc/pa", "vendor\x00ata.j"} {
		data := bytes.ReplaceAll(raw("rockridge-only.iso.gz"), []byte("vendor_data."), []byte(name))
		_, err := must(volumeOf(data)).readDir("openstack/latest")
		wantError(t, err, "invalid name", ErrMalformed)
	}
	data := bytes.ReplaceAll(raw("rockridge-only.iso.gz"), []byte("vendor_data2.json"), []byte("network_data.json"))
	_, err := readFrom(data, "openstack/latest/network_data.json")
	wantError(t, err, "twice", ErrMalformed)
}

func TestPlainISO(t *testing.T) {
	data := raw("plain.iso.gz")
	got, err := readFrom(data, metaData)
	require.NoError(t, err)
	assert.Equal(t, hashes("awkward")[metaData], hash(got))
	_, err = readFrom(data, "ec2/latest/meta-data.json")
	wantError(t, err, "Joliet or Rock Ridge", ErrMalformed)
}

func TestSymbolicLinkIsNeitherEmptyNorMissing(t *testing.T) {
	_, err := readFrom(raw("link.iso.gz"), "openstack/latest/link")
	wantError(t, err, "not a plain file", ErrMalformed)
	_, err = readFrom(raw("link.iso.gz"), "openstack/latest/link/file")
	wantError(t, err, "symbolic link", ErrMalformed)
}
