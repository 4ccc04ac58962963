package main

import (
	"errors"
	"os"
	"syscall"
)

// readerGone returns a channel that is closed when f is a pipe that nobody reads
// any more. A write would tell too, but a quiet watch may not write for days.
func readerGone(f *os.File) <-chan struct{} {
	if info, err := f.Stat(); err != nil || info.Mode()&os.ModeNamedPipe == 0 {
		return nil
	}
	gone := make(chan struct{})
	go func() {
		epoll, err := syscall.EpollCreate1(syscall.EPOLL_CLOEXEC)
		if err != nil {
			return
		}
		defer syscall.Close(epoll)
		events := []syscall.EpollEvent{{Events: syscall.EPOLLERR}}
		if syscall.EpollCtl(epoll, syscall.EPOLL_CTL_ADD, int(f.Fd()), &events[0]) != nil {
			return
		}
		for {
			if _, err := syscall.EpollWait(epoll, events, -1); !errors.Is(err, syscall.EINTR) {
				if err == nil {
					close(gone)
				}
				return
			}
		}
	}()
	return gone
}
