package handler

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// A Store keeps a handler's record where it outlasts a reboot, such as in a file or
// an annotation on a Kubernetes node. The record is one line of JSON, with about
// 150 bytes for each event. Each machine needs a store of its own.
//
// The handler makes one call at a time, with a deadline, and retries a failure.
type Store interface {
	// Load returns what was last saved, or no data and no error if nothing was.
	Load(ctx context.Context) ([]byte, error)
	// Save replaces the record. After a crash, Load must give the old or the new, whole.
	Save(ctx context.Context, record []byte) error
}

// File returns a store that keeps the record in the named file, and creates its
// directory if need be. Choose one that a reboot does not clear, such as /var/lib.
func File(name string) Store { return fileStore(name) }

type fileStore string

func (s fileStore) Load(context.Context) ([]byte, error) {
	info, err := os.Stat(string(s))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular(): // Opening a pipe would block, and Save would replace a device.
		return nil, fmt.Errorf("%s is not a regular file", string(s))
	}
	f, err := os.Open(string(s))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxRecordSize+1))
}

// Save writes a new file and renames it, so that a crash leaves a whole record.
func (s fileStore) Save(_ context.Context, record []byte) error {
	dir := filepath.Dir(string(s))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	f, err := os.CreateTemp(dir, filepath.Base(string(s))+".*.tmp")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(record)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), string(s)); err != nil {
		return err
	}
	// The machine is about to go down, so the rename should reach the disk now. Not
	// every system can sync a directory.
	if d, err := os.Open(dir); err == nil {
		_ = d.Sync()
		_ = d.Close()
	}
	return nil
}

// systemBootID returns the kernel's name for this boot, or "" if it has none.
func systemBootID() string {
	if runtime.GOOS != "linux" {
		return ""
	}
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}
