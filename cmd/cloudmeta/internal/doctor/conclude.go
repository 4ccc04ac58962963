package doctor

import (
	"slices"
	"time"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
)

// report ends the exam, and sums up its checks.
func (x *exam) report() Report {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.reported = true
	x.sortChecksLocked()

	r := Report{Cloud: x.Cloud, Verdict: "healthy", Findings: []Finding{}, Checks: x.checks, ClockOffsetSeconds: term.Seconds(x.clockOffset)}
	r.Time, r.Version, r.showID = x.start.UTC().Truncate(time.Second), x.Version, x.ShowID
	if x.ShowID {
		r.InstanceID = x.instanceID
	}
	var failures, warnings []Finding
	for _, c := range r.Checks {
		switch {
		case c.Status == Skipped:
			r.NotChecked = append(r.NotChecked, c.Name+" ("+c.Detail+")")
		case c.finding == nil:
		case c.finding.isWarning():
			warnings = appendNewVerdict(warnings, *c.finding)
		default:
			failures = appendNewVerdict(failures, *c.finding)
		}
	}
	r.Healthy = len(failures) == 0
	findings := x.conclude(r, failures, warnings)
	if f := x.endpointPathLocked(); f != nil && !r.Healthy {
		f.kind = findings[0].kind
		findings = []Finding{*f} // All else follows from it.
	}
	r.Findings = append(r.Findings, x.withPendingEventsLocked(findings)...)
	if len(r.Findings) > 0 {
		firstFailure := slices.IndexFunc(r.Findings, func(f Finding) bool { return !f.isWarning() })
		r.Verdict = r.Findings[max(firstFailure, 0)].Verdict
	}
	if r.check(nameCredentials).Status == OK {
		r.NotChecked = append(r.NotChecked, "what the credentials are allowed to do")
	}
	if r.Healthy {
		r.NotChecked = append(r.NotChecked, "faults that come and go (see cloudmeta probe)")
	}
	r.NotChecked = append(r.NotChecked, "the view from other containers", "anything but metadata, such as DNS or the kubelet")
	return r
}

// sortChecksLocked orders the checks from the lowest layer up. Any others, such
// as the clock, come last.
func (x *exam) sortChecksLocked() {
	order := []string{
		nameDetection, nameWorkload, nameConnect, nameToken, nameDrive, nameIdentity, nameAddresses, nameRead, nameCredentials,
		nameTags, nameUserData, nameSSHKeys, nameAttestation,
	}
	for _, feed := range x.provider.Feeds {
		order = append(order, feed.Name)
	}
	layer := func(c Check) int {
		if i := slices.Index(order, c.Name); i >= 0 {
			return i
		}
		return len(order)
	}
	slices.SortStableFunc(x.checks, func(a, b Check) int { return layer(a) - layer(b) })
}

// appendNewVerdict appends f, unless the list has its verdict already.
func appendNewVerdict(list []Finding, f Finding) []Finding {
	if slices.ContainsFunc(list, func(other Finding) bool { return other.Verdict == f.Verdict }) {
		return list
	}
	return append(list, f)
}

// check returns the check with this name, or the zero value if none ran.
func (r Report) check(name string) Check {
	for _, c := range r.Checks {
		if c.Name == name {
			return c
		}
	}
	return Check{}
}

// conclude puts the findings in order, and drops those that only follow from a
// failure to read the identity.
func (x *exam) conclude(r Report, failures, warnings []Finding) []Finding {
	identity, drive := r.check(nameIdentity), r.check(nameDrive)
	if identity.Status != Fail {
		return append(failures, warnings...)
	}
	if identity.finding.Verdict == verdictWrongCloud {
		// Where the identity itself is a 404, another 404 proves nothing more.
		from404 := func(f Finding) bool { return f.from404 }
		failures, warnings = slices.DeleteFunc(failures, from404), slices.DeleteFunc(warnings, from404)
		if r.check(nameCredentials).Status == OK {
			// Such a server gives no session token either, which needs no warning of its own.
			warnings = slices.DeleteFunc(warnings, func(f Finding) bool { return f.Verdict == verdictTokenless })
			i := slices.IndexFunc(failures, func(f Finding) bool { return f.Verdict == verdictWrongCloud })
			failures[i] = *x.finding(verdictCredentialsOnly, identity.finding.Evidence)
		}
	}
	// When the whole service is failing, a silent feed needs no explanation of its own.
	failures = slices.DeleteFunc(failures, func(f Finding) bool { return f.Verdict == verdictEventsSlow })
	if drive.Name == "" || drive.Status == Skipped || identity.finding.Verdict == verdictThrottled {
		return append(failures, warnings...)
	}
	return append([]Finding{withoutService(drive, *identity.finding)}, failures...)
}
