//go:build !linux

package configdrive

const nonBlocking = 0

func isEmptyDevice(error) bool { return false }
