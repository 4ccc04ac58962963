package azure

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

// steppedDownFor is how long the older version is used before the pinned one is
// tried again.
const steppedDownFor = 10 * time.Minute

// An api is a path with a pinned version, and one to step down to where that has
// not been rolled out. An unknown newer version is never adopted.
type api struct {
	path, version, older string
	steppedDown          atomic.Pointer[time.Time]
}

func (a *api) current() string {
	if at := a.steppedDown.Load(); at != nil && time.Since(*at) < steppedDownFor {
		return a.older
	}
	return a.version
}

var errVersion = fmt.Errorf("%w: the API version is unknown here", imds.ErrDenied)

func isVersionError(r *imds.Response) bool {
	return r.Status == http.StatusNotFound || r.Status == http.StatusBadRequest && bytes.Contains(r.Body, []byte("newest-versions"))
}

// request fails with errVersion if the service may not know the version.
func (a *api) request(version string) imds.Request {
	req := request(a.path, version)
	req.Check = func(r *imds.Response) error {
		if isVersionError(r) {
			return r.Fail(errVersion, "")
		}
		return check(r)
	}
	return req
}

var errNeitherVersion = fmt.Errorf("%w: neither API version is known here", imds.ErrDenied)

// lastResort takes a 404 to mean that the service is not ready. These paths
// always exist, so it is never "no such thing", let alone "no events". After a
// few it gives errNeitherVersion, for the pinned version to have another turn.
func (a *api) lastResort() imds.Request {
	req := request(a.path, a.older)
	var notFound atomic.Int32
	req.Check = func(r *imds.Response) error {
		if r.Status != http.StatusNotFound {
			return check(r)
		}
		if notFound.Add(1) > 2 {
			return errNeitherVersion
		}
		e := r.Fail(imds.ErrUnavailable, "the service may still be starting, or this is not Azure")
		e.RetryAfter = time.Second
		return e
	}
	return req
}

func fetch[T any](ctx context.Context, conn *imds.Conn, a *api, parse func(*imds.Response) (T, error)) (T, error) {
	for {
		value, err := fetchEither(ctx, conn, a, parse)
		if !errors.Is(err, errNeitherVersion) {
			return value, err
		}
		a.steppedDown.Store(nil)
	}
}

func fetchEither[T any](ctx context.Context, conn *imds.Conn, a *api, parse func(*imds.Response) (T, error)) (T, error) {
	if a.current() == a.older {
		return imds.Fetch(ctx, conn, a.lastResort(), parse)
	}
	value, refusal := imds.Fetch(ctx, conn, a.request(a.version), parse)
	if !errors.Is(refusal, errVersion) {
		return value, refusal
	}
	value, err := imds.Fetch(ctx, conn, a.lastResort(), parse)
	if err != nil {
		return value, err
	}
	if statusOf(refusal) == http.StatusNotFound {
		// A service that was starting gave 404 too, and the older version says less.
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		var better T
		if better, refusal = imds.Fetch(ctx, conn, a.request(a.version), parse); refusal == nil {
			return better, nil
		}
	}
	if errors.Is(refusal, errVersion) {
		now := time.Now()
		a.steppedDown.Store(&now)
	}
	return value, nil
}
