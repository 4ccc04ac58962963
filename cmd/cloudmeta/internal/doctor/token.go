package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
)

// checkToken reports whether the service will take reads, with a session token or
// without one.
func (x *exam) checkToken(ctx context.Context) bool {
	t, path := x.begin(ctx, nameToken), cmp.Or(x.provider.About.SamplePath, "/")
	failed := make(chan error, 2)
	go func() {
		if _, err := x.client.Get(t.ctx, path); err != nil {
			failed <- err
		}
	}()
	// The client suspects the hop limit within a second, but says so only at a
	// caller's deadline. A second read with a short deadline finds that out early.
	go func() {
		ctx, cancel := context.WithTimeout(t.ctx, 1500*time.Millisecond)
		defer cancel()
		_, err := x.client.Get(ctx, path)
		if verdict, _ := x.Services.Explain(err); verdict == verdictHopLimit {
			failed <- err
		}
	}()
	select {
	case <-x.sessionReady:
	case err := <-failed:
		if len(x.sessionReady) == 0 { // otherwise it was the read that failed, not the token
			x.fail(t, err)
			return false
		}
	}

	e := t.recorder.snapshot()
	if x.provider.Session.Fallback == nil || e.tokenRequestGot(http.StatusOK) {
		x.pass(t, cmp.Or(x.provider.About.TokenName, "issued"), nil)
		return true
	}
	detail := cmp.Or(x.provider.About.Advice[verdictTokenless].Brief, "none given; reads go without one")
	x.add(Check{Name: t.name, Status: Warn, Detail: detail, finding: x.tokenless(e)}, time.Since(t.start))
	return true
}

func (x *exam) tokenRequest() string {
	return cmp.Or(x.provider.About.TokenRequest, "the token request")
}

// tokenless explains why reads go without a token.
func (x *exam) tokenless(e evidence) *Finding {
	f := x.finding(verdictTokenless, describe(e.attempts))
	if !e.tokenRequestGot(http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed) {
		f.Evidence = x.tokenRequest() + ": connected, but no answer; " + f.Evidence
		f.Cause = "Likely the instance's hop limit is too low for a container."
		f.Fix = x.finding(verdictHopLimit, "").Fix
	}
	return f
}

func (x *exam) hopLimit(e evidence, took time.Duration) *Finding {
	reads := cmp.Or(describe(e.attempts), "reads are answered")
	return x.finding(verdictHopLimit, fmt.Sprintf("%s: connected, but no answer in %s; %s", x.tokenRequest(), term.Duration(took), reads))
}

// tokenRefused explains a refused token request. What a read without a token got
// tells a proxy's refusal from the service's own.
func (x *exam) tokenRefused(e evidence, seen string) *Finding {
	switch {
	case e.tokenRequestGot(http.StatusBadRequest), e.readGot(http.StatusNotFound):
		return x.wrongCloud(seen)
	case e.readGot(http.StatusForbidden):
		return x.finding(verdictSwitchedOff, seen)
	}
	return x.finding(verdictTokenRefused, seen)
}
