// Package subtree reads everything under a path of a metadata service, as one value
// that can be written as JSON.
//
// It knows no cloud. A provider's About.Tree says where there is something to read,
// and its About.SecretPaths says what is secret. No other path is walked, so a secret
// cannot be reached under a second name, such as a dated version of the API.
package subtree

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/kit"
)

// The limits of one Read. The depth also ends a cycle of directories.
const (
	maxDepth    = 32
	maxRequests = 10_000
	maxValues   = 100_000
	maxBytes    = 16 << 20
	maxName     = 1024
)

// A Request says what to read.
type Request struct {
	// Get is [imds.Client.GetQuery]. It is called for one path at a time.
	Get   func(context.Context, string, url.Values) ([]byte, error)
	About imds.About

	Path   string
	Query  url.Values // sent with every request for a part of the subtree
	Reveal bool       // include the secrets
}

// A Result is a whole subtree. It names by their paths the parts that are not in Value.
type Result struct {
	Value any
	// Secrets were left out because Reveal was not set.
	Secrets []string
	// Missing were listed by a directory or by About.Tree, but the service says that they do not exist.
	Missing []string
}

// Read returns the subtree at r.Path. If any part fails, it returns only the error,
// so that a failure cannot look like a key that is missing.
func Read(ctx context.Context, r Request) (Result, error) {
	l, err := parseLayout(r.About)
	start := splitPath(r.Path)
	switch {
	case err != nil:
		return Result{}, err
	case len(l.roots) == 0:
		return Result{}, &failure.Failure{
			Kind: "unsupported", Message: "this cloud's provider does not say which of its paths hold secrets, so none is walked",
			Hint: "leave out --recursive, or set About.Tree in the provider",
		}
	case start.hasDots() || len(start) > maxDepth:
		return Result{}, failure.Usage("", `a path has at most %d segments, and none is "." or ".."`, maxDepth)
	case l.isSecret(start) && !r.Reveal:
		return Result{}, failure.Usage("add --reveal to print it", "%s can hold a secret", start)
	}
	w := &walk{Request: r, layout: l}
	if w.result.Value, err = w.from(ctx, start); err != nil {
		return Result{}, err
	}
	return w.result, nil
}

// from reads a path that is inside one root, or above some.
func (w *walk) from(ctx context.Context, start path) (any, error) {
	var below []node
	var all []string
	for _, root := range w.roots {
		all = append(all, root.String())
		switch {
		case start.startsWith(root.path) && len(root.query) > 0:
			return w.askForSubtree(ctx, start, root)
		case start.startsWith(root.path):
			return w.read(ctx, root, start[len(root.path):])
		case root.path.startsWith(start):
			below = append(below, root)
		}
	}
	if below == nil {
		return nil, failure.Usage("use a path above or inside one of "+strings.Join(all, ", "), "--recursive does not cover %s on this cloud", start)
	}
	return w.readRoots(ctx, start, below)
}

// askForSubtree reads a path inside a root whose service can answer for any subtree.
func (w *walk) askForSubtree(ctx context.Context, start path, root node) (any, error) {
	n := node{path: start, isDir: len(start) == len(root.path) || strings.HasSuffix(w.Path, "/"), query: root.query}
	value, err := w.read(ctx, n, nil)
	if !n.isDir && kit.Status(err) == http.StatusMovedPermanently {
		n.isDir = true // The client follows no redirect, and this one adds the slash.
		return w.read(ctx, n, nil)
	}
	return value, err
}

// readRoots reads several roots, and nests them as their paths below start are nested.
func (w *walk) readRoots(ctx context.Context, start path, roots []node) (any, error) {
	top := make(map[string]any)
	var notFound error
	for _, root := range roots {
		if w.leavesOut(root.path, nil) {
			continue
		}
		value, err := w.read(ctx, root, nil)
		if errors.Is(err, imds.ErrNotFound) {
			notFound, w.result.Missing = err, append(w.result.Missing, root.path.String())
			continue
		} else if err != nil {
			return nil, err
		}
		object, last := top, len(root.path)-1
		for _, name := range root.path[len(start):last] {
			if object[name] == nil {
				object[name] = make(map[string]any)
			}
			object = object[name].(map[string]any) // Roots do not overlap, so this is no value.
		}
		object[root.path[last]] = value
	}
	if len(top) == 0 && notFound != nil {
		return nil, notFound
	}
	return top, nil
}

func malformed(at fmt.Stringer, format string, args ...any) error {
	return fmt.Errorf("%s: %w: %s", at, imds.ErrMalformed, fmt.Sprintf(format, args...))
}
