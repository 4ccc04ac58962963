package bench

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/internal/compare/clients"
)

const (
	serveVariable     = "COMPARE_SERVE"
	keepAliveVariable = "COMPARE_KEEP_ALIVE"
)

func TestMain(m *testing.M) {
	cloud := os.Getenv(serveVariable)
	if cloud == "" {
		os.Exit(m.Run())
	}
	fake := clients.NewFake(imds.Cloud(cloud))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if os.Getenv(keepAliveVariable) != "" {
			w = keepAlive{w}
		}
		fake.ServeHTTP(w, r)
	}))
	fmt.Println(server.URL)
	_, _ = io.Copy(io.Discard, os.Stdin) // until the parent is done, or dead
}

// keepAlive drops the "Connection: close" that EC2's service sends.
type keepAlive struct{ http.ResponseWriter }

func (w keepAlive) WriteHeader(status int) {
	w.Header().Del("Connection")
	w.ResponseWriter.WriteHeader(status)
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
