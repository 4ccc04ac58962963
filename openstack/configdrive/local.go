package configdrive

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// localFS is like os.DirFS, but opens files without blocking.
type localFS string

func (root localFS) Open(name string) (fs.File, error) {
	local, err := filepath.Localize(name)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrInvalid}
	}
	f, err := openReadOnly(filepath.Join(string(root), local))
	if err != nil {
		return nil, err
	}
	return f, nil
}

// openReadOnly opens without blocking, so that a CD-ROM drive does not close
// its tray and wait for a disc.
func openReadOnly(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|nonBlocking, 0)
}

// isNotDirError reports whether err means that a parent in the path is a file.
func isNotDirError(err error) bool { return errors.Is(err, syscall.ENOTDIR) }
