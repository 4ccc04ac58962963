// Package lab runs a real Kubernetes API server on loopback, for the tests, the
// benchmarks and the demo. There is no kubelet, scheduler or controller, so the lab
// plays their parts where it must.
//
// It needs etcd, kube-apiserver, kubectl and helm on the PATH, which the script
// with-kubernetes provides.
package lab

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/cloudmeta/cloudmeta/cmd/node-handler/internal/kube"
)

// A Cluster is an API server and its etcd.
type Cluster struct {
	Admin *kube.Client // has every right
	Dir   string       // is removed by Stop

	address         string
	adminKubeconfig string
	servers         []*Process
}

// Start returns a cluster that is ready.
func Start() (*Cluster, error) {
	dir, err := os.MkdirTemp("", "node-handler-lab")
	if err != nil {
		return nil, err
	}
	c := &Cluster{Dir: dir}
	if err := c.start(); err != nil {
		for _, server := range c.servers {
			err = fmt.Errorf("%w\n%s", err, server.Output())
		}
		c.Stop()
		return nil, fmt.Errorf("starting Kubernetes (is this running under with-kubernetes?): %w", err)
	}
	return c, nil
}

func (c *Cluster) start() error {
	addresses, err := freeAddresses(3)
	if err != nil {
		return err
	}
	etcd, peer := "http://"+addresses[0], "http://"+addresses[1]
	c.address = addresses[2]
	_, port, _ := net.SplitHostPort(c.address)
	token, keyFile, tokenFile := rand.Text(), filepath.Join(c.Dir, "accounts.key"), filepath.Join(c.Dir, "tokens.csv")
	if err := errors.Join(writeKey(keyFile), os.WriteFile(tokenFile, []byte(token+",admin,1,system:masters\n"), 0o600)); err != nil {
		return err
	}
	for _, cmd := range []*exec.Cmd{
		exec.Command("etcd", "--data-dir="+filepath.Join(c.Dir, "etcd"), "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
			"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer),
		exec.Command("kube-apiserver", "--etcd-servers="+etcd, "--cert-dir="+c.Dir, "--secure-port="+port,
			"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
			"--service-cluster-ip-range=10.0.0.0/24", "--authorization-mode=RBAC", "--token-auth-file="+tokenFile,
			"--service-account-issuer=https://kubernetes.default.svc",
			"--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile,
			// Both of these wait for a controller.
			"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"),
	} {
		server, err := StartProcess(cmd)
		if err != nil {
			return err
		}
		c.servers = append(c.servers, server)
	}

	if c.adminKubeconfig, err = c.Kubeconfig(c.address, token); err != nil {
		return err
	}
	return Await(2*time.Minute, func() error {
		if c.Admin, err = Connect(c.adminKubeconfig); err != nil { // It fails until there is a certificate.
			return err
		}
		return c.Admin.Core("GET", "namespaces").Name("default").Do(context.Background()).Error()
	}, func() error {
		return c.Admin.Core("GET", "readyz").AbsPath("/").Do(context.Background()).Error()
	})
}

// Stop ends the servers and removes their files.
func (c *Cluster) Stop() {
	for _, server := range c.servers {
		server.Kill()
	}
	_ = os.RemoveAll(c.Dir)
}

// Address returns the API server's host and port.
func (c *Cluster) Address() string { return c.address }

// Kubeconfig writes a file that leads to the API server at address, and returns its name.
func (c *Cluster) Kubeconfig(address, token string) (string, error) {
	name := filepath.Join(c.Dir, "kubeconfig-"+rand.Text())
	return name, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"lab": {Server: "https://" + address, CertificateAuthority: filepath.Join(c.Dir, "apiserver.crt")}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"lab": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"lab": {Cluster: "lab", AuthInfo: "lab"}},
		CurrentContext: "lab",
	}, name)
}

// Connect returns a client for a kubeconfig file.
func Connect(kubeconfig string) (*kube.Client, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	return kube.New(config)
}

// Run runs kubectl or helm as the administrator, and returns its standard output.
func (c *Cluster) Run(program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"KUBECONFIG=" + c.adminKubeconfig, "HOME=" + c.Dir}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd, err, stderr.String())
	}
	return string(out), nil
}

// A Release is what a pod of the installed chart would be given.
type Release struct {
	Token string // of the service account
	Args  []string
}

// Install installs the chart in kube-system. Each setting is a value for helm's --set.
func (c *Cluster) Install(chart, name string, settings ...string) (Release, error) {
	if _, err := c.Run("helm", "install", name, chart, "--namespace=kube-system", "--set="+strings.Join(settings, ",")); err != nil {
		return Release{}, err
	}
	args, err := c.Run("kubectl", "get", "daemonset", name, "--namespace=kube-system", "--output=jsonpath={.spec.template.spec.containers[0].args}")
	if err != nil {
		return Release{}, err
	}
	var r Release
	r.Token, err = c.Run("kubectl", "create", "token", name, "--namespace=kube-system")
	r.Token = strings.TrimSpace(r.Token)
	return r, errors.Join(err, json.Unmarshal([]byte(args), &r.Args))
}

// Await waits for each check in turn to pass, and returns the last failure if the time runs out.
func Await(timeout time.Duration, checks ...func() error) error {
	deadline := time.Now().Add(timeout)
	for _, check := range checks {
		for err := check(); err != nil; err = check() {
			if time.Now().After(deadline) {
				return fmt.Errorf("after %v: %w", timeout, err)
			}
			time.Sleep(100 * time.Millisecond)
		}
	}
	return nil
}

func freeAddresses(n int) ([]string, error) {
	var addresses []string
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close() // Keeping it open until the end makes each port different.
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}

func writeKey(name string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return err
	}
	return os.WriteFile(name, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), 0o600)
}
