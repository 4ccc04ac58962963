package configdrive

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"sort"
	"strings"
	"sync"
)

const (
	fileMode fs.FileMode = 0o444
	dirMode              = fs.ModeDir | 0o555
)

// An entry is a file or directory of a volume.
type entry struct {
	fileInfo
	start int64 // the first sector (ISO 9660) or cluster (FAT)
}

// A format is an on-disk layout.
type format interface {
	// list returns a directory's entries without "." and "..". If some are
	// damaged, it returns those it could read together with the error.
	list(dir entry) ([]entry, error)
	// contents returns the bytes of a plain file of at most maxFileSize.
	contents(file entry) ([]byte, error)
}

// A volume is a tree read from an image.
type volume struct {
	format   format
	root     entry
	foldCase bool
	// unsure, if not nil, is why a name that is not found may yet exist.
	unsure error
	// twin, if not nil, lists the same files a second time.
	twin *volume

	mu sync.Mutex
	// links holds the way into each directory visited, by its start. A second
	// way in is a cycle or a cross-link, and would make a walk endless.
	links map[int64]link
}

type link struct {
	parent int64
	name   string
}

// openVolume recognizes the format of img. It reports whether img has a config
// drive's label even when it fails, so that a search can tell a damaged drive
// from an unrelated disk.
func openVolume(img image) (v *volume, labeled bool, err error) {
	boot, err := img.peek(0, bootSectorSize)
	if err != nil {
		return nil, false, err
	}
	// FAT goes first: formatting can leave an older ISO's descriptors in place.
	if isFAT(boot) {
		return openFAT(img, boot)
	}
	descriptor, err := img.peek(firstDescriptor*isoSector, isoSector)
	if err != nil {
		return nil, false, err
	}
	if isISO(descriptor) {
		return openISO(img)
	}
	if len(descriptor) < isoSector {
		return nil, false, malformed("image is cut off, or is neither ISO 9660 nor FAT")
	}
	return nil, false, malformed("neither ISO 9660 nor FAT (if this is a whole disk, name the partition)")
}

func isDriveLabel(label []byte) bool {
	return strings.EqualFold(strings.TrimRight(string(label), " \x00"), "config-2")
}

func (v *volume) stat(name string) (fileInfo, error) {
	e, err := v.lookup(name)
	return e.fileInfo, err
}

func (v *volume) readFile(name string) ([]byte, error) {
	e, err := v.lookup(name)
	switch {
	case err != nil:
		return nil, err
	case e.IsDir():
		return nil, errIsDir
	case !e.mode.IsRegular():
		return nil, errIrregular
	case e.size > maxFileSize:
		return nil, errFileTooLarge
	}
	return v.format.contents(e)
}

func (v *volume) readDir(name string) ([]fs.DirEntry, error) {
	dir, err := v.lookup(name)
	if err != nil {
		return nil, err
	}
	if !dir.IsDir() {
		return nil, cmp.Or(v.checkNotDir(dir), errNotDir)
	}
	listed, err := v.list(dir)
	if err != nil {
		return nil, err
	}
	entries := make([]fs.DirEntry, len(listed))
	for i, e := range listed {
		entries[i] = fs.FileInfoToDirEntry(e.fileInfo)
	}
	return entries, nil
}

func (v *volume) lookup(name string) (entry, error) {
	at := v.root
	if name == "." {
		return at, nil
	}
	for part := range strings.SplitSeq(name, "/") {
		if !at.IsDir() {
			return entry{}, cmp.Or(v.checkNotDir(at), fs.ErrNotExist)
		}
		entries, err := v.list(at)
		i := slices.IndexFunc(entries, func(e entry) bool { return e.name == part })
		if i < 0 && v.foldCase {
			i = slices.IndexFunc(entries, func(e entry) bool { return strings.EqualFold(e.name, part) })
		}
		if i < 0 {
			return entry{}, cmp.Or(err, v.unsure, v.checkTwinLacks(name), fs.ErrNotExist)
		}
		if entries[i].IsDir() && !v.claim(at, entries[i]) {
			return entry{}, malformed("directories form a cycle or share their contents")
		}
		at = entries[i]
	}
	return at, nil
}

// checkTwinLacks notices damage that leaves a directory consistent, such as a
// changed letter in a name.
func (v *volume) checkTwinLacks(name string) error {
	if v.twin != nil {
		if _, err := v.twin.lookup(name); err == nil {
			return malformed("directory is damaged: Joliet lists the name and Rock Ridge does not")
		}
	}
	return nil
}

// checkNotDir fails if file may stand for a directory: it is a link, or one
// flipped bit has made it a file.
func (v *volume) checkNotDir(file entry) error {
	if !file.mode.IsRegular() {
		return malformed("the path leads through a symbolic link or a relocated directory")
	}
	switch _, err := v.format.list(file); {
	case err == nil:
		return malformed("directory is marked as a file")
	case errors.Is(err, ErrMalformed):
		return nil
	default:
		return err
	}
}

// list is format.list, sorted, and without names that no path could select.
func (v *volume) list(dir entry) ([]entry, error) {
	entries, err := v.format.list(dir)
	// slices.SortFunc would put another copy of the algorithm in the binary.
	sort.Slice(entries, func(i, j int) bool { return entries[i].name < entries[j].name })
	var previous string
	usable := entries[:0]
	for i, e := range entries {
		switch {
		case !isValidName(e.name):
			err = cmp.Or(err, malformed("directory holds an invalid name"))
		case e.name == previous || i+1 < len(entries) && e.name == entries[i+1].name:
			err = cmp.Or(err, malformed("directory holds a name twice"))
		default:
			usable = append(usable, e)
		}
		previous = e.name
	}
	return usable, err
}

func isValidName(name string) bool {
	return name != "." && fs.ValidPath(name) &&
		!strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r == '/' })
}

// claim reports whether dir has been reached only as this child of parent.
func (v *volume) claim(parent, dir entry) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	way := link{parent.start, dir.name}
	if known, ok := v.links[dir.start]; ok {
		return known == way
	}
	if v.links == nil {
		v.links = map[int64]link{}
	}
	if dir.start == v.root.start {
		return false
	}
	v.links[dir.start] = way
	return true
}
