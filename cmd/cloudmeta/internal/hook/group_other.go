//go:build !unix

package hook

import (
	"os"
	"syscall"
)

func ownGroup() *syscall.SysProcAttr { return nil }

// Windows has nothing gentler than killing.
func terminate(p *os.Process) { kill(p) }
func kill(p *os.Process)      { _ = p.Kill() }
