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

// A mount is a tree in a directory of the host, such as a mount point.
type mount struct {
	fsys      fs.FS
	hadTopDir bool // whether topDir existed when the drive was opened
}

func newMount(fsys fs.FS) *mount {
	_, err := fs.Stat(fsys, topDir)
	return &mount{fsys: fsys, hadTopDir: err == nil}
}

func (m *mount) stat(name string) (fileInfo, error) {
	info, err := fs.Stat(m.fsys, name)
	if err != nil {
		return fileInfo{}, m.classifyError(err)
	}
	return copyInfo(info), nil
}

func (m *mount) readFile(name string) ([]byte, error) {
	f, err := m.fsys.Open(name)
	if err != nil {
		return nil, m.classifyError(err)
	}
	defer f.Close()
	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, errIsDir
	case !info.Mode().IsRegular():
		return nil, errNotRegular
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
		return nil, m.classifyError(err)
	}
	entries := make([]fs.DirEntry, 0, len(listed))
	for _, e := range listed {
		// Info can block, so call it here, where the caller's context still applies.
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

// classifyError distinguishes a missing file from an unmounted drive. Unmounting
// leaves an empty directory where every file seems to be missing.
func (m *mount) classifyError(err error) error {
	if !errors.Is(err, fs.ErrNotExist) && !isNotDirError(err) {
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
