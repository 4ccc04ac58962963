package configdrive

import (
	"bytes"
	"io"
	"io/fs"
	"time"
)

// fileInfo is an fs.FileInfo that needs no further I/O.
type fileInfo struct {
	name    string
	size    int64
	mode    fs.FileMode
	modTime time.Time
}

func (i fileInfo) Name() string       { return i.name }
func (i fileInfo) Size() int64        { return i.size }
func (i fileInfo) Mode() fs.FileMode  { return i.mode }
func (i fileInfo) ModTime() time.Time { return i.modTime }
func (i fileInfo) IsDir() bool        { return i.mode.IsDir() }
func (i fileInfo) Sys() any           { return nil }

func openFile(t tree, name string) (fs.File, error) {
	info, err := t.stat(name)
	if err != nil {
		return nil, err
	}
	if name == "." {
		info.name = name
	}
	if info.IsDir() {
		entries, err := t.readDir(name)
		if err != nil {
			return nil, err
		}
		return &dirFile{path: name, info: info, unread: entries}, nil
	}
	data, err := t.readFile(name)
	if err != nil {
		return nil, err
	}
	return &plainFile{bytes.NewReader(data), info}, nil
}

type plainFile struct {
	*bytes.Reader
	info fileInfo
}

func (f *plainFile) Stat() (fs.FileInfo, error) { return f.info, nil }
func (f *plainFile) Close() error               { return nil }

type dirFile struct {
	path   string
	info   fileInfo
	unread []fs.DirEntry
}

func (f *dirFile) Stat() (fs.FileInfo, error) { return f.info, nil }
func (f *dirFile) Close() error               { return nil }

func (f *dirFile) Read([]byte) (int, error) {
	return 0, &fs.PathError{Op: "read", Path: f.path, Err: errIsDir}
}

func (f *dirFile) ReadDir(n int) ([]fs.DirEntry, error) {
	if n > 0 && len(f.unread) == 0 {
		return nil, io.EOF
	}
	if n <= 0 || n > len(f.unread) {
		n = len(f.unread)
	}
	entries := f.unread[:n:n]
	f.unread = f.unread[n:]
	return entries, nil
}
