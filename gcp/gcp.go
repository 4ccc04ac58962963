// Package gcp is the provider for the Compute Engine metadata server.
//
// It honours GCE_METADATA_HOST, as Google's libraries do.
//
// A GKE pod with Workload Identity reaches GKE's own server instead. That gives
// identity and tokens, but no addresses or events; reading those fails with
// [ErrHidden].
package gcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

const root = "/computeMetadata/v1/"

// ErrHidden means that the server leaves out keys that every VM has, as GKE's
// does for a pod without hostNetwork. It matches [errors.ErrUnsupported].
var ErrHidden = fmt.Errorf("%w: the VM's own keys are hidden, as from a GKE pod without hostNetwork", errors.ErrUnsupported)

// Options configure the provider. There are none yet, and nil is the default.
type Options struct{}

// Provider returns the GCP provider, as the environment now describes it.
func Provider(_ *Options) imds.Provider {
	return imds.Provider{
		Cloud:            imds.GCP,
		About:            about(),
		Endpoints:        func() []string { return []string{"http://169.254.169.254", "http://[fd20:ce::254]"} },
		EndpointOverride: os.Getenv("GCE_METADATA_HOST"),
		Hedge:            250 * time.Millisecond,

		// The vendor's name would fit a Chromebook too.
		Recognize: func(d imds.DMI) bool { return d.ProductName == "Google Compute Engine" || d.ProductName == "Google" },
		Probe:     probe,

		Source:      imds.Source{Instance: instance, Network: network, Tags: tags, UserData: userData, SSHKeys: sshKeys},
		Credentials: credentials,
		Attest:      attest,
		Get:         get,
		Feeds:       feeds(),
		Vouch:       requireVM, // not every VM has every feed, but no pod has any
	}
}

var flavor = http.Header{"Metadata-Flavor": {"Google"}}

func request(key string, query url.Values) imds.Request {
	return imds.Request{Path: root + key, Query: query, Header: flavor, Check: checkFlavor}
}

func recursive() url.Values { return url.Values{"recursive": {"true"}} }

// checkFlavor passes errors, which do not always have the header.
func checkFlavor(r *imds.Response) error {
	if r.Status/100 == 2 && r.Header.Get("Metadata-Flavor") != "Google" {
		return &imds.Error{
			Err:  fmt.Errorf("%w: no Metadata-Flavor header", imds.ErrMalformed),
			Hint: "something other than Google's metadata server is answering",
		}
	}
	return nil
}

// onNotFound gives a 404 another meaning.
func onNotFound(kind error, hint string) func(*imds.Response) error {
	return func(r *imds.Response) error {
		if r.Status == http.StatusNotFound {
			return r.Fail(kind, hint)
		}
		return checkFlavor(r)
	}
}

// checkVisible is for keys that every VM has.
var checkVisible = onNotFound(ErrHidden, "run the pod with hostNetwork: true, to reach the VM's own metadata server")

// fetch asks again after a 403, which a broken connection can cause.
func fetch[T any](ctx context.Context, conn *imds.Conn, req imds.Request, parse func(*imds.Response) (T, error)) (T, error) {
	value, err := imds.Fetch(ctx, conn, req, parse)
	if statusOf(err) == http.StatusForbidden {
		return imds.Fetch(ctx, conn, req, parse)
	}
	return value, err
}

// optional reads a key whose absence is no failure, but the zero value.
func optional[T any](ctx context.Context, conn *imds.Conn, req imds.Request, parse func(*imds.Response) (T, error)) (T, error) {
	value, err := fetch(ctx, conn, req, parse)
	if errors.Is(err, imds.ErrNotFound) {
		err = nil
	}
	return value, err
}

func statusOf(err error) int {
	if err == nil {
		return 0
	}
	var e *imds.Error
	if errors.As(err, &e) {
		return e.Status
	}
	return 0
}

// requireVM fails with ErrHidden unless this is the VM's own server.
func requireVM(ctx context.Context, conn *imds.Conn) error {
	req := request("instance/scheduling/preemptible", nil)
	req.Check = checkVisible
	_, err := fetch(ctx, conn, req, (*imds.Response).Text)
	return err
}

func probe(ctx context.Context, conn *imds.Conn) error {
	_, err := fetch(ctx, conn, request("instance/id", nil), (*imds.Response).Text)
	return err
}

func get(ctx context.Context, conn *imds.Conn, path string) ([]byte, error) {
	return fetch(ctx, conn, imds.Request{Path: path, Header: flavor, Check: checkFlavor, Raw: true}, (*imds.Response).Bytes)
}
