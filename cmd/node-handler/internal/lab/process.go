package lab

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
)

// A Process is a program that is running, or has run.
type Process struct {
	*os.Process
	exited chan struct{}
	err    error // is set before exited is closed

	mu     sync.Mutex
	output bytes.Buffer
}

// StartProcess starts cmd, and keeps its standard error unless cmd sends that elsewhere.
func StartProcess(cmd *exec.Cmd) (*Process, error) {
	p := &Process{exited: make(chan struct{})}
	if cmd.Stderr == nil {
		cmd.Stderr = p
	}
	cmd.SysProcAttr = dieWithParent()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p.Process = cmd.Process
	go func() {
		p.err = cmd.Wait()
		close(p.exited)
	}()
	return p, nil
}

// Write adds to the output.
func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

// Output returns what the program has written to standard error.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Wait returns once the program has exited, with an error unless its code was 0.
func (p *Process) Wait() error {
	<-p.exited
	return p.err
}

// Kill ends the program at once, and waits for it.
func (p *Process) Kill() {
	_ = p.Process.Kill()
	<-p.exited
}

// BuildHandler builds the handler as the Containerfile does, and returns the program's name.
func (c *Cluster) BuildHandler() (string, error) {
	name := filepath.Join(c.Dir, "node-handler")
	cmd := exec.Command("go", "build", "-ldflags=-s -w", "-o", name, "github.com/cloudmeta/cloudmeta/cmd/node-handler")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the handler: %w: %s", err, out)
	}
	return name, nil
}

// Command returns the handler's command as the release would run it on a node, but on
// a free port and with an emulator in place of the metadata service. It inherits no
// variable, so nothing can point it at a real cluster or service.
func (r Release) Command(program, node, kubeconfig, emulator string) *exec.Cmd {
	cmd := exec.Command(program, append(slices.Clone(r.Args), "--listen=127.0.0.1:0")...)
	cmd.Env = []string{"NODE_NAME=" + node, "KUBECONFIG=" + kubeconfig, "CLOUDMETA_ENDPOINT=" + emulator}
	return cmd
}
