package configdrive

import (
	"cmp"
	"math/bits"
	"slices"
	"strings"
	"time"
	"unicode/utf16"
)

// A FAT directory is a row of slots. A file has one, with its 8.3 name, and
// before it one for each piece of its long name, last piece first.
const (
	slotSize    = 32
	slotEnd     = 0x00
	slotDeleted = 0xe5

	attrLabel     = 0x08
	attrDirectory = 0x10
	attrLongName  = 0x0f
	attrMask      = 0x3f

	lastPiece  = 0x40
	maxPieces  = 20
	pieceUnits = 13

	shortSelf   = ".          "
	shortParent = "..         "
)

var errLongName = malformed("FAT long name is incomplete or fails its checksum")

func hasRootLabel(root []byte) bool {
	for slot := range slices.Chunk(root, slotSize) {
		if slot[0] == slotEnd {
			break
		}
		if slot[11]&attrLongName == attrLabel && isDriveLabel(slot[:11]) {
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
	case string(data[:11]) != shortSelf || f.startOf(data) != dir.start || string(data[slotSize:][:11]) != shortParent:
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
			err = long.drop()
		case slot[11]&attrMask == attrLongName:
			err = long.add(slot)
		case slot[11]&attrLabel != 0:
			if err = long.drop(); !isRoot || f.startOf(slot) != 0 {
				err = malformed("FAT directory entry has damaged attributes")
			}
		default:
			e := f.parse(slot)
			var name string
			name, err = long.take(slot)
			e.name = cmp.Or(name, shortName(slot))
			entries = append(entries, e)
		}
		damage = cmp.Or(damage, err)
	}
	if !isBlank(data) {
		damage = cmp.Or(damage, malformed("FAT directory goes on past its end mark"))
	}
	return entries, cmp.Or(damage, long.drop())
}

func (f *fat) startOf(slot []byte) int64 {
	start := int64(le.Uint16(slot[26:]))
	if f.width == 32 {
		start |= int64(le.Uint16(slot[20:])) << 16
	}
	return start
}

// parse returns all but the name.
func (f *fat) parse(slot []byte) entry {
	e := entry{fileInfo{mode: fileMode, size: int64(le.Uint32(slot[28:]))}, f.startOf(slot)}
	if slot[11]&attrDirectory != 0 {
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
	// The code page is unknown, so other bytes become U+FFFD. A first byte of
	// 0x05 stands for one of them, 0xe5.
	if slot[0] == 0x05 {
		name = "\xe5" + name[1:]
	}
	return strings.ToLower(name)
}

// A longName collects the pieces of a long name.
type longName struct {
	units    [maxPieces * pieceUnits]uint16
	pieces   int // zero when no name is under way
	missing  int
	checksum byte
}

func (l *longName) add(slot []byte) (err error) {
	number := int(slot[0] &^ lastPiece)
	if slot[0]&lastPiece != 0 {
		err = l.drop()
		l.pieces, l.missing, l.checksum = number, number, slot[13]
	}
	if number == 0 || number > maxPieces || number != l.missing || slot[13] != l.checksum {
		l.pieces, l.missing = 0, 0
		return errLongName
	}
	l.missing--
	for i, off := range [pieceUnits]int{1, 3, 5, 7, 9, 14, 16, 18, 20, 22, 24, 28, 30} {
		l.units[l.missing*pieceUnits+i] = le.Uint16(slot[off:])
	}
	return err
}

// drop forgets any name under way, and reports it as damage.
func (l *longName) drop() error {
	if l.pieces == 0 {
		return nil
	}
	l.pieces, l.missing = 0, 0
	return errLongName
}

// take returns the long name of the file in slot, or "" if it has none.
func (l *longName) take(slot []byte) (string, error) {
	if l.pieces == 0 || l.missing != 0 || l.checksum != shortNameChecksum(slot) {
		return "", l.drop()
	}
	units := l.units[:l.pieces*pieceUnits]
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
