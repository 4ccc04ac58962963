package aws

import (
	"context"
	"errors"
	"net/http"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/kit"
)

// This file has the helpers that several of the reads send their requests with.

// maxParallelReads is how many entries of a directory are read at once.
const maxParallelReads = 8

// repeatOn404 asks once more after a 404, so that a stray one leaves no gap in a result.
func repeatOn404(req imds.Request) imds.Request {
	return kit.RepeatOn(req, http.StatusNotFound)
}

// fetchMaybeEmpty reads a path whose true answer can be blank. A failing service
// gives blank answers too, so one counts only if it comes again after check has
// succeeded.
func fetchMaybeEmpty[E any](ctx context.Context, conn *imds.Conn, req imds.Request, parse func(*imds.Response) ([]E, error), check func(context.Context, *imds.Conn) error) ([]E, error) {
	req.AllowEmpty = true
	return kit.Confirm(
		func() ([]E, error) { return imds.Fetch(ctx, conn, req, parse) },
		func(value []E, err error) bool { return err == nil && len(value) == 0 },
		func() error { return check(ctx, conn) })
}

// parseListing parses a directory that has at least one entry.
func parseListing(r *imds.Response) ([]string, error) {
	lines, err := r.Lines()
	if err == nil && len(lines) == 0 {
		err = errors.New("a blank listing")
	}
	return lines, err
}
