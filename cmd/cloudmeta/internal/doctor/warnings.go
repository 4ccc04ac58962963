package doctor

import (
	"errors"
	"io/fs"
	"net/http"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/openstack/configdrive"
)

// The findings that leave metadata healthy.

func imdsv1(e evidence) *Finding {
	f := &Finding{
		Verdict: "imdsv1_fallback", Evidence: describe(e.attempts),
		Summary: "No IMDSv2 token is given, so reads fall back to IMDSv1. Programs that insist on IMDSv2 fail here.",
		Cause:   "Likely a proxy in front of the service refuses the token request.",
		Fix:     "Let it pass PUT /latest/api/token unchanged before you require IMDSv2.",
	}
	if !e.has(http.MethodPut, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed) {
		f.Evidence = "PUT /latest/api/token: connected, but no answer; " + f.Evidence
		f.Cause, f.Fix = "Likely the instance's hop limit is too low for a container.", raiseHopLimit
	}
	return f
}

func noIdentity(cloud imds.Cloud, seen string) *Finding {
	f := &Finding{Verdict: "no_identity", from404: true, Evidence: seen, Summary: "The machine has no credentials, which is fine unless a program needs them."}
	switch cloud {
	case imds.AWS:
		f.Cause, f.Fix = "No IAM role is attached.", "Attach an instance profile that has a role."
	case imds.Azure:
		f.Cause, f.Fix = "No managed identity is assigned, or not the one that was named.", "Assign it to the VM or its scale set. A new one can take minutes to appear."
	default:
		f.Cause, f.Fix = "No service account is attached, or not the one that was named.", "Attach one to the VM."
	}
	return f
}

func severalIdentities(seen string) *Finding {
	return &Finding{
		Verdict: "several_identities", Evidence: seen,
		Summary: "A program that names no identity gets no token.",
		Cause:   "The VM has several user-assigned identities, and no system-assigned one.",
		Fix:     "Name one, here with --client-id, --object-id or --resource-id.",
	}
}

func expiredKeys(seen string) *Finding {
	return &Finding{
		Verdict: "credentials_expired", Evidence: seen,
		Summary: "The service gives keys that have expired.",
		Cause:   "Likely this machine's clock is wrong, or AWS has an outage, during which it goes on accepting them.",
		Fix:     "Check the clock with date -u, and AWS's health dashboard.",
	}
}

func flaky(seen string) *Finding {
	return &Finding{
		Verdict: "flaky", Evidence: seen,
		Summary: "An answer was slow, or took a retry. Clients with short timeouts may fail.",
		Cause:   "Likely the service is busy, or a fault comes and goes.",
		Fix:     "Measure it with cloudmeta probe --for 5m.",
	}
}

func eventPending(seen string) *Finding {
	return &Finding{
		Verdict: "event_pending", Evidence: seen,
		Summary: "An interruption of this machine is pending.",
		Cause:   "The cloud has announced it.",
		Fix:     "Move work away before then. cloudmeta events has the details.",
	}
}

func driveUnreadable(err error) *Finding {
	f := &Finding{
		Verdict: "drive_unreadable", Evidence: cause(err),
		Summary: "The config drive cannot be read, so it cannot cover for the service.",
		Cause:   "Likely the drive is damaged, or its device does not answer.",
		Fix:     "Look for I/O errors in dmesg, or name a good copy with --config-drive.",
	}
	switch {
	case errors.Is(err, fs.ErrPermission):
		f.Cause = "This user may not read a device that could be the drive."
		f.Fix = "Run as root or in the device's group (cdrom or disk), or mount the drive and name it with --config-drive."
	case errors.Is(err, configdrive.ErrNoDrive):
		f.Cause = "Likely the instance was created without a drive, or this container cannot see it."
		f.Fix = "Name the drive with --config-drive, or leave out --source drive."
	}
	return f
}
