package configdrive

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io/fs"
	"slices"
	"strings"
	"time"
	"unicode/utf16"
)

// ISO 9660, as ECMA-119 specifies it.
const (
	isoSector       = 2048
	firstDescriptor = 16
	maxDescriptors  = 32

	descriptorPrimary       = 1
	descriptorSupplementary = 2
	descriptorLast          = 255

	// Offsets within a directory record.
	flagsOffset   = 25
	nameLenOffset = 32
	recordHeader  = 33 // the name starts here

	flagDirectory   = 0x02
	flagAssociated  = 0x04
	flagMultiExtent = 0x80

	nameSelf   = "\x00"
	nameParent = "\x01"
)

// An isoNaming is a way of storing names.
type isoNaming int

const (
	plainNames isoNaming = iota
	jolietNames
	rockRidgeNames
)

// An iso is one directory hierarchy of an ISO 9660 volume: the primary one or Joliet's.
type iso struct {
	img             image
	size            int64 // from the descriptor, since a partition can be larger than its volume
	naming          isoNaming
	rockRidgeOffset int // bytes before each record's Rock Ridge fields
}

func isISO(descriptor []byte) bool {
	return len(descriptor) >= 6 && string(descriptor[1:6]) == "CD001"
}

func openISO(img image) (v *volume, labeled bool, err error) {
	primary, joliet, err := readDescriptors(img)
	labeled = primary != nil && isDriveLabel(primary[40:72])
	if err != nil {
		return nil, labeled, err
	}

	v, naming, err := openPrimary(img, primary)
	if joliet == nil {
		return v, labeled, err
	}
	jolietVolume, jolietErr := openJoliet(img, joliet)
	if err != nil || naming != rockRidgeNames {
		return jolietVolume, labeled, jolietErr
	}
	// Rock Ridge is preferred, as in Linux: Joliet cuts names at 64 characters.
	v.jolietTree = jolietVolume
	return v, labeled, nil
}

func openPrimary(img image, descriptor []byte) (*volume, isoNaming, error) {
	f, root, err := openHierarchy(img, descriptor)
	if err == nil {
		err = f.detectRockRidge(root)
	}
	if err != nil {
		return nil, plainNames, err
	}
	v := &volume{format: f, root: root}
	if f.naming == plainNames {
		v.notFoundErr = malformed("name not found, but ISO 9660 alters names unless the image has Joliet or Rock Ridge (genisoimage -J -r)")
	}
	return v, f.naming, nil
}

func openJoliet(img image, descriptor []byte) (*volume, error) {
	f, root, err := openHierarchy(img, descriptor)
	if err != nil {
		return nil, err
	}
	f.naming = jolietNames
	if records, err := f.records(root); len(records) == 0 {
		return nil, err
	}
	return &volume{format: f, root: root}, nil
}

// readDescriptors returns the primary and Joliet volume descriptors. Even when it
// fails, it returns those that it has found.
func readDescriptors(img image) (primary, joliet []byte, err error) {
	for i := range int64(maxDescriptors) {
		d := make([]byte, isoSector)
		if err := img.readFull(d, (firstDescriptor+i)*isoSector); err != nil {
			return primary, joliet, err
		}
		switch {
		case !isISO(d):
			return primary, joliet, malformed("ISO 9660 volume descriptor %d is damaged", i)
		case d[0] == descriptorPrimary && primary == nil:
			primary = d
		case d[0] == descriptorSupplementary && joliet == nil && string(d[88:90]) == "%/":
			joliet = d
		case d[0] == descriptorLast && primary == nil:
			return nil, joliet, malformed("ISO 9660 image has no primary volume descriptor")
		case d[0] == descriptorLast:
			return primary, joliet, nil
		}
	}
	return primary, joliet, malformed("ISO 9660 image is past the limit of %d volume descriptors", maxDescriptors)
}

func openHierarchy(img image, descriptor []byte) (*iso, entry, error) {
	sectors, ok := bothEndian(descriptor[80:])
	if !ok {
		return nil, entry{}, malformed("ISO 9660 volume size is damaged")
	}
	if le.Uint16(descriptor[128:]) != isoSector {
		return nil, entry{}, malformed("ISO 9660 block size is not %d", isoSector)
	}
	root, err := isoRecord(descriptor[156:190]).entry()
	if err != nil {
		return nil, entry{}, err
	}
	root.mode = dirMode
	return &iso{img: img, size: sectors * isoSector}, root, nil
}

// bothEndian reads a number stored in both byte orders, and reports whether
// the two agree.
func bothEndian(b []byte) (int64, bool) {
	n := le.Uint32(b)
	return int64(n), n == binary.BigEndian.Uint32(b[4:])
}

func (f *iso) read(e extent) ([]byte, error) {
	if e.size > 0 && (e.off <= firstDescriptor*isoSector || e.off+e.size > f.size) {
		return nil, malformed("ISO 9660 record points outside the volume")
	}
	return f.img.readExtents(e)
}

func (f *iso) contents(file entry) ([]byte, error) {
	return f.read(extent{file.start * isoSector, file.size})
}

// records returns the records of a directory. If there are any, the first two are
// "." and "..". If some are damaged, it returns the others together with the error.
func (f *iso) records(dir entry) ([]isoRecord, error) {
	if dir.size > maxDirSize {
		return nil, errDirTooLarge
	}
	data, err := f.contents(dir)
	if err != nil {
		return nil, err
	}
	var records []isoRecord
	for rest := range slices.Chunk(data, isoSector) {
		blank := rest[0] == 0
		for len(rest) > recordHeader {
			n, nameLen := int(rest[0]), int(rest[nameLenOffset])
			if nameLen == 0 || n < recordHeader+nameLen || n > len(rest) {
				break
			}
			records, rest = append(records, isoRecord(rest[:n:n])), rest[n:]
		}
		if blank || !allZero(rest) {
			err = malformed("ISO 9660 directory at sector %d is damaged", dir.start)
		}
	}
	if len(records) >= 2 && string(records[0].name()) == nameSelf && string(records[1].name()) == nameParent {
		if self, selfErr := records[0].entry(); selfErr == nil && self.start == dir.start {
			if coversNextRecord(records[0], f.naming) || coversNextRecord(records[1], f.naming) {
				err = errRecordLength
			}
			return records, err
		}
	}
	return nil, malformed("no ISO 9660 directory at sector %d", dir.start)
}

var errRecordLength = malformed("ISO 9660 record has a damaged length")

// coversNextRecord reports whether a Joliet record is long enough to contain the
// next record, which means that its length is damaged. In a Rock Ridge record,
// the same damage shows up when the fields are parsed.
func coversNextRecord(r isoRecord, naming isoNaming) bool {
	return naming == jolietNames && len(r.systemUse()) > recordHeader
}

func (f *iso) list(dir entry) ([]entry, error) {
	records, damage := f.records(dir)
	entries := make([]entry, 0, len(records))
	continuationsLeft := maxDirContinuations
	for i, r := range records {
		e, err := f.parse(r, &continuationsLeft)
		switch {
		case err != nil:
			damage = cmp.Or(damage, err)
		case i < 2:
			// "." and ".." are parsed only to notice damage.
		case r[flagsOffset]&flagAssociated != 0:
			// A resource fork comes just before its file, under the same name.
			if i+1 == len(records) || !bytes.Equal(r.name(), records[i+1].name()) {
				damage = cmp.Or(damage, malformed("ISO 9660 record has damaged flags"))
			}
		default:
			entries = append(entries, e)
		}
	}
	return entries, damage
}

func (f *iso) parse(r isoRecord, continuationsLeft *int) (entry, error) {
	e, err := r.entry()
	if err != nil {
		return entry{}, err
	}
	switch name := r.name(); {
	case coversNextRecord(r, f.naming):
		return entry{}, errRecordLength
	case f.naming == rockRidgeNames:
		fields, err := f.rockRidge(r, continuationsLeft)
		if err != nil {
			return entry{}, err
		}
		e.name = fields.name
		if fields.irregular {
			e.mode = fs.ModeIrregular | fileMode
		}
	case f.naming == jolietNames:
		units := make([]uint16, len(name)/2)
		for i := range units {
			units[i] = binary.BigEndian.Uint16(name[2*i:])
		}
		e.name = withoutVersion(string(utf16.Decode(units)))
	default:
		e.name = strings.ToLower(withoutVersion(string(name)))
	}
	return e, nil
}

// withoutVersion turns "user_data.;1" into "user_data".
func withoutVersion(name string) string {
	return strings.TrimSuffix(strings.TrimSuffix(name, ";1"), ".")
}

// An isoRecord is a directory record, long enough to hold its name.
type isoRecord []byte

func (r isoRecord) name() []byte { return r[recordHeader : recordHeader+int(r[nameLenOffset])] }

// systemUse returns what follows the name and its padding to an even length.
func (r isoRecord) systemUse() []byte {
	return r[min(len(r), (recordHeader+int(r[nameLenOffset])+1)&^1):]
}

// entry returns the entry that r describes, without its name.
func (r isoRecord) entry() (entry, error) {
	start, startOK := bothEndian(r[2:])
	size, sizeOK := bothEndian(r[10:])
	// The usual tools write no extended attributes, so a nonzero length for them
	// (byte 1) counts as damage. Trusting it would shift the start of the file.
	if !startOK || !sizeOK || r[1] != 0 {
		return entry{}, malformed("ISO 9660 record has a damaged position or size")
	}
	e := entry{fileInfo{size: size, mode: fileMode}, start}
	switch interleaved := r[26] != 0; {
	case r[flagsOffset]&flagDirectory != 0:
		e.mode = dirMode
	case r[flagsOffset]&flagMultiExtent != 0 || interleaved:
		e.mode |= fs.ModeIrregular
	}
	if t := r[18:25]; t[1] != 0 {
		zoneMinutes := int(int8(t[6])) * 15
		e.modTime = time.Date(1900+int(t[0]), time.Month(t[1]), int(t[2]), int(t[3]), int(t[4])-zoneMinutes, int(t[5]), 0, time.UTC)
	}
	return e, nil
}
