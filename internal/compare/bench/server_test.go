package bench

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/internal/compare/clients"
)

const serveVariable = "COMPARE_SERVE"

func TestMain(m *testing.M) {
	cloud := os.Getenv(serveVariable)
	if cloud == "" {
		os.Exit(m.Run())
	}
	url, err := clients.NewFake(imds.Cloud(cloud)).Listen("")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(url)
	_, _ = io.Copy(io.Discard, os.Stdin) // until the parent is done, or dead
}

// serve starts a cloud's fake in a process of its own.
func serve(b *testing.B, cloud imds.Cloud) *clients.Fence {
	b.Helper()
	cmd := exec.Command(must(os.Executable()))
	cmd.Env = append(os.Environ(), serveVariable+"="+string(cloud), "GOMAXPROCS=1")
	cmd.Stderr = os.Stderr
	stdin, stdout := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		stdin.Close()
		if err := cmd.Wait(); err != nil {
			b.Errorf("the fake: %v", err)
		}
	})
	url := must(bufio.NewReader(stdout).ReadString('\n'))
	return must(clients.NewFence(strings.TrimSpace(url)))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
