//go:build !linux

package main

import "os"

// readerGone returns nil: here only the next write tells that a pipe is closed.
func readerGone(*os.File) <-chan struct{} { return nil }
