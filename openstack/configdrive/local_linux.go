package configdrive

import (
	"errors"
	"syscall"
)

const nonBlocking = syscall.O_NONBLOCK

// isEmptyDevice reports an empty tray, or a node with no device behind it.
func isEmptyDevice(err error) bool {
	return errors.Is(err, syscall.ENOMEDIUM) || errors.Is(err, syscall.ENXIO) || errors.Is(err, syscall.ENODEV)
}
