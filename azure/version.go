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

// An api is a path with a pinned version, and an older one for hosts that do not
// have the pinned one yet. An unknown newer version is never adopted.
type api struct {
	path, version, older string
	steppedDown          atomic.Pointer[time.Time]
	pinnedWorks          atomic.Bool // the pinned version has answered, and not been refused since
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

// onlyVersion returns a request that fails with errVersion if the service may not
// know the version.
func (a *api) onlyVersion(version string) imds.Request {
	req := request(a.path, version)
	req.Check = func(r *imds.Response) error {
		if isVersionError(r) {
			return r.Fail(errVersion, "")
		}
		return check(r)
	}
	return req
}

// eitherVersion returns a request whose retries alternate between the two versions
// while they are refused. It sets usedOlder to whether the older one answered.
//
// These paths always exist. A 404 on both versions means that the service is not
// ready, and never "no such thing", let alone "no events".
func (a *api) eitherVersion(older bool, usedOlder *atomic.Bool) *imds.Request {
	req := request(a.path, a.version)
	refused := isVersionError
	if older {
		req = request(a.path, a.older)
		refused = func(r *imds.Response) bool { return r.Status == http.StatusNotFound }
	}
	req.Check = func(r *imds.Response) error {
		if refused(r) {
			return r.Fail(imds.ErrUnavailable, "the service may still be starting, or this is not Azure")
		}
		if r.Status == http.StatusOK {
			usedOlder.Store(older)
			a.pinnedWorks.Store(!older)
		}
		return check(r)
	}
	req.Instead = func(r *imds.Response) *imds.Request {
		if !refused(r) {
			return nil
		}
		// One refusal of a version that has been working is likely a passing fault.
		return a.eitherVersion(!older && !a.pinnedWorks.Swap(false), usedOlder)
	}
	return &req
}

// fetchVersioned reads the API's path in the newer of its versions that the service
// has, and remembers which that is.
func fetchVersioned[T any](ctx context.Context, conn *imds.Conn, a *api, parse func(*imds.Response) (T, error)) (T, error) {
	var usedOlder atomic.Bool
	wasOlder := a.current() == a.older
	value, err := imds.Fetch(ctx, conn, *a.eitherVersion(wasOlder, &usedOlder), parse)
	switch {
	case err != nil || usedOlder.Load() == wasOlder:
		return value, err
	case wasOlder:
		a.steppedDown.Store(nil)
		return value, nil
	}
	// A service that was starting would have refused the pinned version too. The
	// older one has fewer fields, so try the pinned one again before using it.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	better, err := imds.Fetch(ctx, conn, a.onlyVersion(a.version), parse)
	if err == nil {
		a.pinnedWorks.Store(true)
		return better, nil
	}
	if errors.Is(err, errVersion) {
		now := time.Now()
		a.steppedDown.Store(&now)
	}
	return value, nil
}
