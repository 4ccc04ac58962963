//go:build unix

package hook

import (
	"os"
	"syscall"
)

// ownGroup puts a program in a new process group, so that a signal can reach its children.
func ownGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// These fail only if the group has already gone.
func terminate(p *os.Process) { _ = syscall.Kill(-p.Pid, syscall.SIGTERM) }
func kill(p *os.Process)      { _ = syscall.Kill(-p.Pid, syscall.SIGKILL) }
