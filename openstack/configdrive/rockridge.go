package configdrive

import "bytes"

// Rock Ridge (IEEE P1282) keeps its fields in the system use area of each
// record, as {tag, length, version, data}. Those that do not fit go to a
// continuation area elsewhere in the volume, which may lead to another.
const (
	fieldHeader = 4

	maxRecordContinuations = 16      // continuation areas of one record
	maxDirContinuations    = 1 << 14 // continuation areas of a whole directory
	maxNameLen             = 1024

	nameContinues = 0x01
)

var errRockRidge = malformed("Rock Ridge field is damaged")

type rockRidgeFields struct {
	name      string // empty if there is none
	irregular bool   // the record's extent is not the file's contents
}

// detectRockRidge switches f to Rock Ridge names if the root directory has them.
func (f *iso) detectRockRidge(root entry) error {
	records, err := f.records(root)
	if len(records) == 0 {
		return err
	}
	area := records[0].systemUse()
	if len(area) < 7 || !bytes.HasPrefix(area, []byte("SP\x07\x01\xbe\xef")) {
		return nil
	}
	f.rockRidgeOffset = int(area[6])
	// Other extensions use the SP field too, so also look for a Rock Ridge name.
	continuationsLeft := maxDirContinuations
	for _, r := range records[2:] {
		if fields, _ := f.rockRidge(r, &continuationsLeft); fields.name != "" {
			f.naming = rockRidgeNames
			break
		}
	}
	return nil
}

// rockRidge reads the fields of r. It subtracts one from continuationsLeft for
// each continuation area that it follows.
func (f *iso) rockRidge(r isoRecord, continuationsLeft *int) (rockRidgeFields, error) {
	area := r.systemUse()
	if !bytes.HasPrefix(area, []byte("SP")) {
		area = area[min(f.rockRidgeOffset, len(area)):]
	}
	var p fieldParser
	for continuations := 0; ; continuations++ {
		next, err := p.parse(area)
		if err != nil {
			return rockRidgeFields{}, err
		}
		if next.size == 0 {
			break
		}
		if *continuationsLeft--; *continuationsLeft < 0 || continuations == maxRecordContinuations {
			return rockRidgeFields{}, malformed("Rock Ridge continuation areas loop, or are past the limit of %d for a file or %d for a directory",
				maxRecordContinuations, maxDirContinuations)
		}
		if area, err = f.read(next); err != nil {
			return rockRidgeFields{}, err
		}
	}
	if p.unfinished {
		return rockRidgeFields{}, errRockRidge
	}
	return rockRidgeFields{string(bytes.ToValidUTF8(p.name, []byte("\uFFFD"))), p.irregular}, nil
}

// A fieldParser collects one record's fields, which may be spread over several areas.
type fieldParser struct {
	name       []byte
	unfinished bool // the name continues in a later field
	irregular  bool
}

// parse reads one area and returns where the next one is. The size of next is zero
// if there is none.
func (p *fieldParser) parse(area []byte) (next extent, err error) {
	// Padding is shorter than a field header. A longer run of zeros means a lost
	// sector, and fails the check below.
	for len(area) >= fieldHeader {
		n := int(area[2])
		if n < fieldHeader || n > len(area) || !isUpper(area[0]) || !isUpper(area[1]) {
			return extent{}, errRockRidge
		}
		tag, data := area[:2], area[fieldHeader:n]
		area = area[n:]
		switch string(tag) {
		case "NM": // name
			if len(data) == 0 || len(p.name)+len(data) > maxNameLen {
				return extent{}, errRockRidge
			}
			p.unfinished = data[0]&nameContinues != 0
			p.name = append(p.name, data[1:]...)
		case "CE": // continuation area
			if len(data) < 24 {
				return extent{}, errRockRidge
			}
			sector, ok1 := bothEndian(data)
			offset, ok2 := bothEndian(data[8:])
			size, ok3 := bothEndian(data[16:])
			if !ok1 || !ok2 || !ok3 || size > isoSector {
				return extent{}, errRockRidge
			}
			next = extent{sector*isoSector + offset, size}
		case "SL", "PN", "CL", "SF", "ZF": // link, device, moved directory, sparse, compressed
			p.irregular = true
		case "ST": // end of the fields
			return next, nil
		}
	}
	if !allZero(area) {
		return extent{}, errRockRidge
	}
	return next, nil
}

func isUpper(c byte) bool { return 'A' <= c && c <= 'Z' }
