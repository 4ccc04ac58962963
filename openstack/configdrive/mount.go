package configdrive

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
)

// topDir is the one directory that every config drive has.
const topDir = "openstack"

// A mount is a tree that the host's own file system serves.
type mount struct {
	fsys      fs.FS
	hadTopDir bool
}

func newMount(fsys fs.FS) *mount {
	_, err := fs.Stat(fsys, topDir)
	return &mount{fsys: fsys, hadTopDir: err == nil}
}

func (m *mount) stat(name string) (fileInfo, error) {
	info, err := fs.Stat(m.fsys, name)
	if err != nil {
		return fileInfo{}, m.explain(err)
	}
	return copyInfo(info), nil
}

func (m *mount) readFile(name string) ([]byte, error) {
	f, err := m.fsys.Open(name)
	if err != nil {
		return nil, m.explain(err)
	}
	defer f.Close()
	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, errIsDir
	case !info.Mode().IsRegular():
		return nil, errIrregular
	case info.Size() > maxFileSize:
		return nil, errFileTooLarge
	}
	// The size is only a hint: the file may be growing.
	buf := bytes.NewBuffer(make([]byte, 0, max(info.Size(), 0)+bytes.MinRead))
	if _, err := buf.ReadFrom(io.LimitReader(f, maxFileSize+1)); err != nil {
		return nil, err
	}
	if buf.Len() > maxFileSize {
		return nil, errFileTooLarge
	}
	return buf.Bytes(), nil
}

func (m *mount) readDir(name string) ([]fs.DirEntry, error) {
	if info, err := m.stat(name); err != nil {
		return nil, err
	} else if !info.IsDir() {
		return nil, errNotDir
	}
	listed, err := fs.ReadDir(m.fsys, name)
	if err != nil {
		return nil, m.explain(err)
	}
	entries := make([]fs.DirEntry, 0, len(listed))
	for _, e := range listed {
		// Info does I/O, which must not be left for the caller's goroutine.
		info, err := e.Info()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		entries = append(entries, fs.FileInfoToDirEntry(copyInfo(info)))
	}
	return entries, nil
}

// explain tells a missing file from a drive that has been unmounted, which
// leaves an empty directory where every file seems to be missing.
func (m *mount) explain(err error) error {
	if !errors.Is(err, fs.ErrNotExist) && !isUnderFile(err) {
		return err
	}
	if m.hadTopDir {
		if _, err := fs.Stat(m.fsys, topDir); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%w: it has been unmounted or removed", ErrNoDrive)
		}
	}
	return fs.ErrNotExist
}

func copyInfo(info fs.FileInfo) fileInfo {
	return fileInfo{name: info.Name(), size: info.Size(), mode: info.Mode(), modTime: info.ModTime()}
}
