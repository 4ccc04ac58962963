package configdrive

import (
	"cmp"
	"math/bits"
	"slices"
	"strings"
	"time"
	"unicode/utf16"
)

// A FAT directory is an array of 32-byte slots. Each file has one slot with its
// 8.3 name. The slots before it hold the pieces of its long name, last piece first.
const (
	slotSize = 32

	// Offsets within a slot.
	attrOffset     = 11
	checksumOffset = 13 // in a piece of a long name

	// Special values of a slot's first byte.
	slotEnd     = 0x00
	slotDeleted = 0xe5

	attrLabel     = 0x08
	attrDirectory = 0x10
	attrLongName  = 0x0f
	attrMask      = 0x3f

	lastPiece     = 0x40
	maxPieces     = 20
	unitsPerPiece = 13

	shortSelf   = ".          "
	shortParent = "..         "
)

var errLongName = malformed("FAT long name is incomplete or fails its checksum")

func hasRootLabel(root []byte) bool {
	for slot := range slices.Chunk(root, slotSize) {
		if slot[0] == slotEnd {
			break
		}
		if slot[attrOffset]&attrLongName == attrLabel && isDriveLabel(slot[:11]) {
			return true
		}
	}
	return false
}

func (f *fat) list(dir entry) ([]entry, error) {
	data, err := f.directory(dir)
	if err != nil {
		return nil, err
	}
	isRoot := dir.start == f.rootStart
	switch {
	case isRoot && data[0] == slotEnd:
		return nil, malformed("FAT root directory is blank")
	case isRoot:
		// The root has no "." and ".." to check.
	case string(data[:11]) != shortSelf || f.startCluster(data) != dir.start || string(data[slotSize:][:11]) != shortParent:
		return nil, malformed("no FAT directory at cluster %d", dir.start)
	default:
		data = data[2*slotSize:]
	}

	var (
		entries []entry
		damage  error
		long    longName
	)
	for ; len(data) > 0 && data[0] != slotEnd; data = data[slotSize:] {
		var err error
		switch slot := data[:slotSize]; {
		case slot[0] == slotDeleted:
			err = long.abandon()
		case slot[attrOffset]&attrMask == attrLongName:
			err = long.add(slot)
		case slot[attrOffset]&attrLabel != 0:
			if err = long.abandon(); !isRoot || f.startCluster(slot) != 0 {
				err = malformed("FAT directory entry has damaged attributes")
			}
		default:
			e := f.parse(slot)
			var name string
			name, err = long.finish(slot)
			e.name = cmp.Or(name, shortName(slot))
			entries = append(entries, e)
		}
		damage = cmp.Or(damage, err)
	}
	if !allZero(data) {
		damage = cmp.Or(damage, malformed("FAT directory goes on past its end mark"))
	}
	return entries, cmp.Or(damage, long.abandon())
}

func (f *fat) startCluster(slot []byte) int64 {
	start := int64(le.Uint16(slot[26:]))
	if f.entryBits == 32 {
		start |= int64(le.Uint16(slot[20:])) << 16
	}
	return start
}

// parse returns the entry in slot, without its name.
func (f *fat) parse(slot []byte) entry {
	e := entry{fileInfo{mode: fileMode, size: int64(le.Uint32(slot[28:]))}, f.startCluster(slot)}
	if slot[attrOffset]&attrDirectory != 0 {
		e.mode = dirMode
	}
	// FAT records no time zone.
	if t, d := int(le.Uint16(slot[22:])), int(le.Uint16(slot[24:])); d != 0 {
		e.modTime = time.Date(1980+d>>9, time.Month(d>>5&15), d&31, t>>11, t>>5&63, t&31*2, 0, time.UTC)
	}
	return e
}

// shortName returns an 8.3 name in lower case, which is how a config drive
// spells "latest" whether or not the tool that wrote it recorded the case.
func shortName(slot []byte) string {
	name := strings.TrimRight(string(slot[:8]), " ")
	if ext := strings.TrimRight(string(slot[8:11]), " "); ext != "" {
		name += "." + ext
	}
	// The code page is unknown, so ToLower turns bytes that are not UTF-8 into
	// U+FFFD. A first byte of 0x05 is FAT's escape for 0xe5.
	if slot[0] == 0x05 {
		name = "\xe5" + name[1:]
	}
	return strings.ToLower(name)
}

// A longName collects the pieces of a long name.
type longName struct {
	units    [maxPieces * unitsPerPiece]uint16
	pieces   int // in the whole name; zero when no name is being collected
	missing  int // pieces still to come
	checksum byte
}

func (l *longName) add(slot []byte) (err error) {
	number := int(slot[0] &^ lastPiece)
	if slot[0]&lastPiece != 0 {
		err = l.abandon()
		l.pieces, l.missing, l.checksum = number, number, slot[checksumOffset]
	}
	if number == 0 || number > maxPieces || number != l.missing || slot[checksumOffset] != l.checksum {
		l.pieces, l.missing = 0, 0
		return errLongName
	}
	l.missing--
	for i, off := range [unitsPerPiece]int{1, 3, 5, 7, 9, 14, 16, 18, 20, 22, 24, 28, 30} {
		l.units[l.missing*unitsPerPiece+i] = le.Uint16(slot[off:])
	}
	return err
}

// abandon discards a partly collected name. If there was one, it returns an error.
func (l *longName) abandon() error {
	if l.pieces == 0 {
		return nil
	}
	l.pieces, l.missing = 0, 0
	return errLongName
}

// finish returns the long name of the file in slot, or "" if it has none.
func (l *longName) finish(slot []byte) (string, error) {
	if l.pieces == 0 || l.missing != 0 || l.checksum != shortNameChecksum(slot) {
		return "", l.abandon()
	}
	units := l.units[:l.pieces*unitsPerPiece]
	l.pieces = 0
	if end := slices.Index(units, 0); end >= 0 {
		// Only padding may follow the end of the name.
		if end == 0 || slices.ContainsFunc(units[end:], func(u uint16) bool { return u != 0 && u != 0xffff }) {
			return "", errLongName
		}
		units = units[:end]
	}
	return string(utf16.Decode(units)), nil
}

func shortNameChecksum(slot []byte) (sum byte) {
	for _, b := range slot[:11] {
		sum = bits.RotateLeft8(sum, -1) + b
	}
	return sum
}
