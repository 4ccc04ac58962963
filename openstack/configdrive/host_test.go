package configdrive

import (
	"io"
	"io/fs"
	"strings"
	"sync"
	"testing/fstest"
)

// A fakeHost is a machine's root directory, with faults.
type fakeHost struct {
	files fstest.MapFS

	mu      sync.Mutex
	faults  map[string]func() error // by "open NAME", "read NAME" or "close NAME"
	opened  []string                // devices, in order
	open    int                     // devices not yet closed
	blocked int                     // operations waiting for unblock
	resume  chan struct{}
}

func newHost() *fakeHost {
	return &fakeHost{files: fstest.MapFS{}, faults: map[string]func() error{}, resume: make(chan struct{})}
}

func (h *fakeHost) addDevice(name string, data []byte) {
	h.files["dev/"+name] = &fstest.MapFile{Data: data, Mode: fs.ModeDevice}
	h.files[sysBlock+"/"+strings.ReplaceAll(name, "/", "!")+"/size"] = &fstest.MapFile{Data: []byte("131072\n")}
}

func (h *fakeHost) addMount(dir string) {
	h.files[dir+"/"+metaData] = &fstest.MapFile{Data: []byte("{}")}
}

func (h *fakeHost) setFault(op string, fault func() error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.faults[op] = fault
}

func (h *fakeHost) fail(op string, err error) { h.setFault(op, func() error { return err }) }

func (h *fakeHost) block(op string) {
	h.setFault(op, func() error {
		h.count(&h.blocked, 1)
		<-h.resume
		h.count(&h.blocked, -1)
		return nil
	})
}

func (h *fakeHost) unblock() { close(h.resume) }

// count adds to one of h's counters and returns its value.
func (h *fakeHost) count(counter *int, n int) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	*counter += n
	return *counter
}

func (h *fakeHost) do(op, name string) error {
	h.mu.Lock()
	fault := h.faults[op+" "+name]
	h.mu.Unlock()
	if fault != nil {
		if err := fault(); err != nil {
			return &fs.PathError{Op: op, Path: name, Err: err}
		}
	}
	return nil
}

func (h *fakeHost) Open(name string) (fs.File, error) {
	if err := h.do("open", name); err != nil {
		return nil, err
	}
	f, err := h.files.Open(name)
	if err != nil || !strings.HasPrefix(name, "dev/") {
		return f, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.open++
	h.opened = append(h.opened, name)
	return &fakeDevice{f, h, name}, nil
}

// A fakeDevice, like a real one, reports a size of zero.
type fakeDevice struct {
	fs.File
	host *fakeHost
	name string
}

func (d *fakeDevice) Stat() (fs.FileInfo, error) { return fileInfo{mode: fs.ModeDevice}, nil }

func (d *fakeDevice) ReadAt(p []byte, off int64) (int, error) {
	if err := d.host.do("read", d.name); err != nil {
		return 0, err
	}
	if off >= must(d.File.Stat()).Size() {
		return 0, io.EOF
	}
	return d.File.(io.ReaderAt).ReadAt(p, off)
}

func (d *fakeDevice) Close() error {
	defer d.host.count(&d.host.open, -1)
	return d.host.do("close", d.name)
}
