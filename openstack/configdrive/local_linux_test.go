package configdrive

import (
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEmptyTrayIsNoDrive(t *testing.T) {
	for _, op := range []string{"open", "read"} {
		h := newHost()
		h.addDevice("sr0", nil)
		h.fail(op+" dev/sr0", syscall.ENOMEDIUM)
		_, err := Find(t.Context(), h)
		wantError(t, err, "no config drive", ErrNoDrive)
	}
}

// Opening a pipe with no writer would block for good without O_NONBLOCK.
func TestPipe(t *testing.T) {
	dir := t.TempDir()
	pipe := filepath.Join(dir, "pipe")
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	_, err := Open(t.Context(), pipe)
	wantError(t, err, pipe, syscall.ESPIPE)
	_, err = mustOpen(t, dir).ReadFileContext(t.Context(), "pipe")
	wantError(t, err, "not a plain file", ErrMalformed)
}
