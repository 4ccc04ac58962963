package configdrive

import (
	"errors"
	"fmt"
	"io/fs"
)

var (
	// ErrNoDrive means that there is no config drive. A drive that may exist
	// but cannot be read, for lack of permission or otherwise, does not match.
	ErrNoDrive = errors.New("no config drive")

	// ErrMalformed means that the drive is cut off, damaged, in an unknown
	// format or past a size limit.
	ErrMalformed = errors.New("malformed config drive")
)

var (
	errIsDir  = errors.New("is a directory")
	errNotDir = errors.New("not a directory")

	errFileTooLarge = malformed("file is larger than the limit of %d MiB", maxFileSize>>20)
	errDirTooLarge  = malformed("directory is larger than the limit of %d MiB", maxDirSize>>20)
	errNotRegular   = malformed("not a plain file")
)

const (
	maxFileSize  = 16 << 20
	maxDirSize   = 2 << 20 // FAT's own limit: 65,536 entries
	maxImageSize = 128 << 20
)

// malformed returns an error that matches ErrMalformed. Never pass it text from
// the drive, not even a file name: a damaged directory can point into a file that
// holds secrets.
func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))
}

// withoutPath removes an outer fs.PathError, for callers that add the path
// themselves.
func withoutPath(err error) error {
	if pathErr, ok := err.(*fs.PathError); ok { //nolint:errorlint // errors.As would also drop the text of any outer wrapper
		return pathErr.Err
	}
	return err
}
