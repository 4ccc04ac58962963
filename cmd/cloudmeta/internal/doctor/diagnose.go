package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/azure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/gcp"
	"github.com/cloudmeta/cloudmeta/imds"
)

// diagnose explains a failed check, and gives a few words for its row.
func (x *exam) diagnose(check string, err error, e evidence, took time.Duration) (f *Finding, detail string) {
	seen := cmp.Or(describe(slices.DeleteFunc(slices.Clone(e.attempts), func(a imds.Attempt) bool { return a.Err == nil })), cause(err))
	failures := e.failures()
	// The client gives these two at once, whatever failed on the way there.
	kind := imds.ErrorKind(err)
	final := kind == "denied" || kind == "not_found"
	switch {
	case errors.Is(err, aws.ErrHopLimit):
		return hopLimit(fmt.Sprintf("PUT /latest/api/token: connected, but no answer in %s; %s", term.Duration(took), cmp.Or(describe(e.attempts), "reads are answered"))),
			"no answer, though reads get one"
	case errors.Is(err, gcp.ErrHidden):
		return gkeHidden(seen), "hidden from this pod"
	case final && check == checkToken:
		return x.refusedToken(e, seen), fmt.Sprint("refused with HTTP ", failure.Status(err))
	case kind == "denied":
		f, detail = denied(x.Cloud, seen+"; "+cause(err), failure.Of(err).Hint), fmt.Sprint("refused with HTTP ", failure.Status(err))
		f.from404 = failure.Status(err) == http.StatusNotFound
	case final:
		return wrongCloud(x.Cloud, x.named, seen), "not found"
	case len(failures) > 0:
		last := failures[len(failures)-1]
		f, detail = x.fromAttempt(last, describe(failures)), outcome(last)
	case kind == "malformed":
		f, detail = malformed(cause(err)), cause(err)
	default:
		f, detail = x.fromSilence(check, err, e, took)
	}
	if x.isFeed(check) && f.Verdict != verdictEventsSlow {
		f.Summary += " Events are unknown, which is no eviction notice."
	}
	return f, detail
}

func (x *exam) isFeed(check string) bool {
	return slices.ContainsFunc(x.client.Health().Feeds, func(f imds.FeedHealth) bool { return f.Name == check })
}

// fromAttempt explains a request that ended badly.
func (x *exam) fromAttempt(a imds.Attempt, seen string) *Finding {
	const windowsRefused = syscall.Errno(10061)
	var op *net.OpError
	dialing := errors.As(a.Err, &op) && op.Op == "dial"
	switch {
	case a.Status == http.StatusTooManyRequests:
		return throttled(x.Cloud, seen)
	case a.Status == http.StatusGone && a.Cloud == imds.Azure:
		return azureUpdating(seen)
	case errors.Is(a.Err, imds.ErrMalformed):
		return malformed(seen)
	case a.Status != 0:
		return serverError(seen, failure.Of(a.Err).Hint)
	case errors.Is(a.Err, syscall.ECONNREFUSED), errors.Is(a.Err, windowsRefused):
		return connectionRefused(x.endpoint() != "", seen)
	case dialing && op.Timeout():
		return connectTimeout(x.Cloud, seen)
	case dialing:
		return unreachable(seen)
	}
	return connectionReset(seen)
}

// fromSilence explains a check whose time ran out with nothing having failed.
func (x *exam) fromSilence(check string, err error, e evidence, took time.Duration) (_ *Finding, detail string) {
	request := check
	if failed := (*imds.Error)(nil); errors.As(err, &failed) && failed.Path != "" {
		request = redact(failed.Path)
	}
	x.mu.Lock()
	connected := e.connected || !e.dialed && x.connected // another check may have sent a request that they share
	x.mu.Unlock()
	switch {
	case took < slowAnswer, !e.dialed && !connected:
		return outOfTime(fmt.Sprintf("%s had %s", check, term.Duration(took))), "out of time"
	case !connected:
		return connectTimeout(x.Cloud, fmt.Sprintf("no connection to %s in %s", x.address(), term.Duration(took))), "no connection"
	}
	seen := fmt.Sprintf("%s: connected, but no answer in %s", request, term.Duration(took))
	if check == azure.FeedScheduledEvents {
		return eventsSlow(seen), "no answer; events are unknown"
	}
	return silent(x.Cloud, seen), "no answer"
}

// refusedToken tells who refuses by what a read without a token gets.
func (x *exam) refusedToken(e evidence, seen string) *Finding {
	switch {
	case e.has(http.MethodPut, http.StatusBadRequest), e.has(http.MethodGet, http.StatusNotFound):
		return wrongCloud(imds.AWS, x.named, seen)
	case e.has(http.MethodGet, http.StatusForbidden):
		return switchedOff(seen)
	}
	return tokenRefused(seen)
}

// undetected explains a failed detection. Its probes may have met a sick service,
// which must not pass for the absence of one.
func (x *exam) undetected(err error, e evidence, took time.Duration) (_ *Finding, detail string) {
	const nothing = "no cloud found"
	if errors.Is(err, imds.ErrDisabled) {
		return disabled(cause(err)), "disabled by configuration"
	}
	if !e.dialed {
		if errors.Is(err, imds.ErrNotDetected) && strings.Contains(err.Error(), "no provider") {
			return notACloud(cause(err)), nothing
		}
		return outOfTime("detection had " + term.Duration(took)), "out of time"
	}

	// Another cloud's probe says little, so the most telling failure comes first.
	rank := func(a imds.Attempt) int {
		switch {
		case a.Status == http.StatusGone:
			return 0
		case a.Status >= 500:
			return 1
		case a.Status/100 == 2:
			return 2
		}
		return 3
	}
	failures, chosen := e.failures(), x.endpoint() != ""
	// Probes that are retried can exceed a rate limit by themselves, so 429 counts
	// only if nothing else went wrong.
	isThrottled := func(a imds.Attempt) bool { return a.Status == http.StatusTooManyRequests }
	hung := slices.ContainsFunc(e.attempts, func(a imds.Attempt) bool { return unanswered(a) && a.Duration >= slowAnswer })
	if others := slices.DeleteFunc(slices.Clone(failures), isThrottled); len(others) > 0 || hung {
		failures = others
	}
	slices.SortStableFunc(failures, func(a, b imds.Attempt) int { return cmp.Or(rank(a)-rank(b), strings.Compare(a.Path, b.Path)) })
	// All probes have ended by now, so those that got no answer are on record.
	waited := slices.ContainsFunc(e.attempts, unanswered)
	var f *Finding
	switch {
	case len(failures) > 0 && (chosen || failures[0].Status >= 400):
		a := failures[0]
		detail = outcome(a)
		alike := slices.DeleteFunc(failures, func(b imds.Attempt) bool { return outcome(b) != detail })
		f = x.fromAttempt(a, fmt.Sprintf("%s to %s: %s", term.Count(len(alike), "probe"), x.address(), detail))
	case len(failures) > 0 && !e.connected:
		return notACloud("the firmware names no cloud, and connecting to the metadata address fails: " + cause(failures[0].Err)), nothing
	case len(failures) > 0 || !waited:
		return notACloud("something answers, but as no supported cloud does: " + describe(e.attempts)), nothing
	case took < slowAnswer:
		return outOfTime("detection had " + term.Duration(took)), "out of time"
	case e.connected:
		f, detail = silent("", fmt.Sprintf("connected to %s, but no answer in %s", x.address(), term.Duration(took))), "no answer"
	case chosen:
		f, detail = connectTimeout("", fmt.Sprintf("no connection to %s in %s", x.address(), term.Duration(took))), "no connection"
	default:
		return notACloud("the firmware names no cloud, and the metadata address took no connection in " + term.Duration(took)), nothing
	}
	f.Fix += "\nName the cloud with --provider to check further."
	return f, detail
}
