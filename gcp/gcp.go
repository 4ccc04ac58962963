// Package gcp is the provider for the Compute Engine metadata server.
//
// It honours GCE_METADATA_HOST, as Google's libraries do.
//
// A GKE pod with Workload Identity reaches GKE's own server instead. That gives
// identity and tokens, but no addresses or events; reading those fails with
// [ErrHidden]. So do Cloud Run, Cloud Functions and App Engine, whose tokens are
// the workload's own.
package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/kit"
)

const (
	root  = "/computeMetadata/v1/"
	idKey = "instance/id"
)

// ErrHidden means that the server leaves out keys that every VM has, as GKE's
// does for a pod without hostNetwork. It matches [errors.ErrUnsupported].
var ErrHidden = fmt.Errorf("%w: the VM's own keys are hidden, as from a GKE pod without hostNetwork", errors.ErrUnsupported)

var errAllHidden = fmt.Errorf("%w: even the instance ID is hidden", imds.ErrDenied)

var errUnconfirmed = fmt.Errorf("%w: a key that every VM has is missing, and the instance ID cannot be read", imds.ErrUnavailable)

const proxyHint = "Google's servers always have an instance ID, so a proxy or sidecar is likely answering, or this is not GCP; " +
	"let 169.254.169.254 bypass the proxy"

// Options configure the provider. There are none yet, and nil is the default.
type Options struct{}

// Provider returns the GCP provider, as the environment now describes it.
func Provider(_ *Options) imds.Provider {
	return onServerless(imds.Provider{
		Cloud:            imds.GCP,
		About:            about(),
		Endpoints:        func() []string { return []string{"http://169.254.169.254", "http://[fd20:ce::254]"} },
		EndpointOverride: os.Getenv("GCE_METADATA_HOST"),
		Hedge:            250 * time.Millisecond,

		// The vendor's name is not used, because a Chromebook has it too.
		Recognize: func(d imds.DMI) bool { return d.ProductName == "Google Compute Engine" || d.ProductName == "Google" },
		Probe:     probe,

		FromService: fromService,

		Source:      imds.Source{Instance: instance, Network: network, Tags: tags, UserData: userData, SSHKeys: sshKeys},
		Credentials: credentials,
		Attest:      attest,
		Get:         get,
		Feeds:       feeds(),
		Vouch:       requireVM, // A VM may lack a feed, but only a pod lacks this key.
	})
}

var flavor = http.Header{"Metadata-Flavor": {"Google"}}

func request(key string, query url.Values) imds.Request {
	return imds.Request{Path: root + key, Query: query, Header: flavor, Check: checkFlavor}
}

func recursive() url.Values { return url.Values{"recursive": {"true"}} }

// fromService accepts the Server header too, because GKE's errors can lack the flavor.
func fromService(r *imds.Response) bool {
	return r.Header.Get("Metadata-Flavor") == "Google" || strings.Contains(r.Header.Get("Server"), "Metadata Server")
}

// checkFlavor requires Google's header on a success. Errors do not always have it.
func checkFlavor(r *imds.Response) error {
	if r.Status/100 == 2 && r.Header.Get("Metadata-Flavor") != "Google" {
		return &imds.Error{
			Err:  fmt.Errorf("%w: no Metadata-Flavor header", imds.ErrMalformed),
			Hint: "a proxy, or something else that is not Google's metadata server, is answering",
		}
	}
	return nil
}

// requiredKey returns the request for a key that every VM has. A 404 for it is asked
// again, because it would otherwise say that the VM's keys are hidden.
func requiredKey(key string, query url.Values) imds.Request {
	req := request(key, query)
	hidden := kit.OnNotFound(ErrHidden, "run the pod with hostNetwork: true, to reach the VM's own metadata server")
	req.Check = func(r *imds.Response) error { return cmp.Or(hidden(r), checkFlavor(r)) }
	return repeatOn404(req)
}

// repeatOn404 asks again after a 404, so that a stray one leaves no gap in a result.
// It covers a 403 too, because fetch adds no repeat to a request that has one.
func repeatOn404(req imds.Request) imds.Request {
	return kit.RepeatOn(req, http.StatusForbidden, http.StatusNotFound)
}

// fetch sends a request. A broken connection can cause a 403, so that is asked again.
func fetch[T any](ctx context.Context, conn *imds.Conn, req imds.Request, parse func(*imds.Response) (T, error)) (T, error) {
	if req.Instead == nil {
		req = kit.RepeatOn(req, http.StatusForbidden)
	}
	start := time.Now()
	value, err := imds.Fetch(ctx, conn, req, parse)
	if !errors.Is(err, ErrHidden) {
		return value, err
	}
	// A feed is not polled during the check, so it gets only as long as a slow service needs.
	checkCtx, cancel := context.WithTimeout(ctx, time.Second+min(time.Since(start), 10*time.Second))
	defer cancel()
	switch {
	case isAllHidden(checkCtx, conn):
		err = &imds.Error{Path: req.Path, Status: http.StatusNotFound, Err: errAllHidden, Hint: proxyHint}
	case checkCtx.Err() != nil: // ErrHidden would end a watch, and nothing has confirmed it.
		err = &imds.Error{Path: req.Path, Status: http.StatusNotFound, Err: errUnconfirmed}
	}
	return value, err
}

// isAllHidden tells a sidecar that answers 404 to everything from GKE's server, which
// has an instance ID. The answer is kept for a while, so that polls add little load.
func isAllHidden(ctx context.Context, conn *imds.Conn) bool {
	hidden, _ := imds.Shared(ctx, conn, "all hidden", 10*time.Second, func(ctx context.Context, conn *imds.Conn) (bool, error) {
		err := probe(ctx, conn)
		if errors.Is(err, imds.ErrNotFound) {
			return true, nil
		}
		return false, err
	})
	return hidden
}

// requireVM fails with ErrHidden on GKE's or Cloud Run's server, and with
// ErrNotFound if no server of Google's is answering.
func requireVM(ctx context.Context, conn *imds.Conn) error {
	_, err := fetch(ctx, conn, requiredKey("instance/scheduling/preemptible", nil), (*imds.Response).Text)
	if errors.Is(err, errAllHidden) {
		return &imds.Error{Path: root + idKey, Status: http.StatusNotFound, Err: imds.ErrNotFound, Hint: proxyHint}
	}
	return err
}

func probe(ctx context.Context, conn *imds.Conn) error {
	_, err := instanceID(ctx, conn)
	if errors.Is(err, imds.ErrNotFound) && onAppEngine() { // Its server may give no instance ID.
		_, err = fetch(ctx, conn, request("project/project-id", nil), (*imds.Response).Text)
	}
	return err
}

// instanceID reads the one key that all of Google's servers have.
func instanceID(ctx context.Context, conn *imds.Conn) (string, error) {
	req := request(idKey, nil)
	missing := kit.OnNotFound(imds.ErrNotFound, proxyHint)
	req.Check = func(r *imds.Response) error { return cmp.Or(missing(r), checkFlavor(r)) }
	return fetch(ctx, conn, req, (*imds.Response).Text)
}

func get(ctx context.Context, conn *imds.Conn, path string) ([]byte, error) {
	return fetch(ctx, conn, imds.Request{Path: path, Header: flavor, Check: checkFlavor, Raw: true}, (*imds.Response).Bytes)
}
