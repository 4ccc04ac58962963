package doctor

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/cloudmeta/cloudmeta/imds"
)

// The findings that make metadata unhealthy. A client sees only its own side of
// the wire, so a cause that it infers is called likely.

const (
	verdictEventsSlow = "events_slow"
	verdictThrottled  = "throttled"
	verdictWrongCloud = "wrong_cloud"

	raiseHopLimit = `Raise the limit (to 3 behind Cilium or nested containers):
  aws ec2 modify-instance-metadata-options --instance-id ID \
    --http-put-response-hop-limit 2
or run the pod with hostNetwork: true.`
)

func disabled(seen string) *Finding {
	return &Finding{
		Verdict: "disabled", kind: "disabled", Evidence: seen,
		Summary: "Metadata is disabled by configuration.",
		Cause:   "A variable in this environment forbids the requests.",
		Fix:     "Unset it, if this program should use the metadata service.",
	}
}

func notACloud(seen string) *Finding {
	return &Finding{
		Verdict: "not_on_cloud", kind: "not_detected", Evidence: seen,
		Summary: "No supported cloud was found.",
		Cause:   "This machine is likely not on AWS, Azure, GCP or OpenStack. A sandbox that hides the firmware and blocks the service looks the same.",
		Fix:     "If it is on one of them, name it with --provider. To try the command without a cloud, see cloudmeta demo and cloudmeta emulate.",
	}
}

func wrongCloud(cloud imds.Cloud, named bool, seen string) *Finding {
	f := &Finding{
		Verdict: verdictWrongCloud, kind: "not_found", Evidence: seen,
		Summary: fmt.Sprintf("Something answers, but not as %s does.", cloud),
		Cause:   "Likely this is another cloud, or a proxy passes only some paths.",
		Fix:     "Leave out --provider and CLOUDMETA_PROVIDER so that the cloud is detected, and check any endpoint that is set.",
	}
	if !named {
		f.Cause = "Likely a proxy in front of the service passes only some paths."
		f.Fix = "Run this on the host too. If it works there, let the proxy pass the path, or use hostNetwork: true."
	}
	return f
}

func connectionRefused(endpointChosen bool, seen string) *Finding {
	f := &Finding{
		Verdict: "connection_refused", kind: "unavailable", Evidence: seen,
		Summary: "The connection is refused.",
		Cause:   "Likely the service or a metadata proxy on the node is not up yet, or a firewall rule rejects this user or pod.",
		Fix:     "At boot, run cloudmeta wait first. Otherwise look for a rule that redirects or rejects the address:\n  sudo iptables-save | grep 169.254.169.254",
	}
	if endpointChosen {
		f.Cause = "Likely nothing listens at the endpoint that is set, or not yet."
		f.Fix = "Check its host and port. At boot, run cloudmeta wait first."
	}
	return f
}

func connectTimeout(cloud imds.Cloud, seen string) *Finding {
	return &Finding{
		Verdict: "connect_timeout", kind: "timeout", Evidence: seen,
		Summary: "Connecting to the service times out.",
		Cause: "Likely a firewall or network policy drops the packets." + map[imds.Cloud]string{
			imds.AWS:       " EC2 also drops them past 1,024 a second, DNS included.",
			imds.Azure:     " Azure answers only the primary address of the primary NIC, and AKS can keep pods out.",
			imds.OpenStack: " A network with no router may have no metadata service.",
		}[cloud],
		Fix: "Run this on the host too. If it works there, allow 169.254.169.254:80 for the pod, or use hostNetwork: true.",
	}
}

func unreachable(seen string) *Finding {
	return &Finding{
		Verdict: "unreachable", kind: "unavailable", Evidence: seen,
		Summary: "The service's address cannot be reached.",
		Cause:   "Likely there is no route to it, as early in boot or in a container without a network, or an endpoint's name is wrong.",
		Fix:     "At boot, run cloudmeta wait first. Otherwise check the route:\n  ip route get 169.254.169.254",
	}
}

func connectionReset(seen string) *Finding {
	return &Finding{
		Verdict: "connection_reset", kind: "unavailable", Evidence: seen,
		Summary: "Connections break before an answer comes.",
		Cause:   "Likely a proxy or sidecar takes the connection and cannot reach the service, or the service is restarting.",
		Fix:     "Exempt 169.254.169.254 from the service mesh or proxy, and see with cloudmeta probe whether it lasts.",
	}
}

func silent(cloud imds.Cloud, seen string) *Finding {
	return &Finding{
		Verdict: "silent", kind: "timeout", Evidence: seen,
		Summary: "The service takes connections but does not answer.",
		Cause: cmp.Or(map[imds.Cloud]string{
			imds.OpenStack: "Likely Neutron's metadata agent or Nova is overloaded or down.",
		}[cloud], "Likely the service is overloaded or restarting, or a proxy in front of it is stuck."),
		Fix: "See whether it is only slow with cloudmeta doctor --timeout 1m, and whether it comes and goes with cloudmeta probe. Restart any metadata proxy on the node.",
	}
}

func outOfTime(seen string) *Finding {
	return &Finding{
		Verdict: "inconclusive", kind: "timeout", Evidence: seen,
		Summary: "Time ran out before a check could tell anything.",
		Cause:   "Likely --timeout is too short.",
		Fix:     "Allow 10s or more.",
	}
}

func hopLimit(seen string) *Finding {
	return &Finding{
		Verdict: "hop_limit", kind: "unavailable", Evidence: seen,
		Summary: "No IMDSv2 token arrives, so nothing can be read.",
		Cause:   "Likely the instance's hop limit is too low for a container, so that the token's reply is dropped on the way here.",
		Fix:     raiseHopLimit,
	}
}

func tokenRefused(seen string) *Finding {
	return &Finding{
		Verdict: "token_refused", kind: "denied", Evidence: seen,
		Summary: "The IMDSv2 token request is refused, and reads need a token.",
		Cause:   "Likely a proxy in front of the service, such as kiam or kube2iam, refuses the PUT or adds X-Forwarded-For to it.",
		Fix:     "Let the proxy pass PUT /latest/api/token unchanged, or go around it with hostNetwork: true.",
	}
}

func switchedOff(seen string) *Finding {
	return &Finding{
		Verdict: "switched_off", kind: "denied", Evidence: seen,
		Summary: "The service refuses every request.",
		Cause:   "Likely it is switched off for this instance.",
		Fix:     "Switch it on:\n  aws ec2 modify-instance-metadata-options --instance-id ID \\\n    --http-endpoint enabled",
	}
}

func denied(cloud imds.Cloud, seen, hint string) *Finding {
	return &Finding{
		Verdict: "denied", kind: "denied", Evidence: seen,
		Summary: "The service refuses a request.",
		Cause: cmp.Or(map[imds.Cloud]string{
			imds.OpenStack: "Likely the metadata proxy and Nova disagree on their shared secret.",
		}[cloud], "Likely a proxy or agent in front of it does not allow this process, or the identity is set up wrongly."),
		Fix: cmp.Or(sentence(hint), "Run this on the host too, and compare."),
	}
}

func throttled(cloud imds.Cloud, seen string) *Finding {
	return &Finding{
		Verdict: verdictThrottled, kind: "throttled", Evidence: seen,
		Summary: "The service is throttling requests.",
		Cause: "Likely another process is using up the limit, which the whole machine shares." + map[imds.Cloud]string{
			imds.Azure:     " Azure allows 5 requests a second.",
			imds.OpenStack: " Neutron's default is 10 requests in 10 seconds, refused ones and earlier runs of this command included.",
		}[cloud],
		Fix: "Find who is asking, and make it cache or poll less often:\n  sudo ss -tnp dst 169.254.169.254",
	}
}

func azureUpdating(seen string) *Finding {
	return &Finding{
		Verdict: "service_updating", kind: "unavailable", Evidence: seen,
		Summary: "The service answers 410 Gone.",
		Cause:   "Likely Azure is updating it, which takes up to 70 seconds.",
		Fix:     "Ride it out with cloudmeta wait --timeout 2m. If it lasts longer, report it to Azure.",
	}
}

func serverError(seen, hint string) *Finding {
	return &Finding{
		Verdict: "server_error", kind: "unavailable", Evidence: seen,
		Summary: "The service answers with errors.",
		Cause:   strings.TrimSpace("Likely a fault on the cloud's side, or in a proxy in front of the service. " + sentence(hint)),
		Fix:     "Most pass within a minute; see with cloudmeta probe. If it lasts, send this report to the cloud's operator.",
	}
}

func malformed(seen string) *Finding {
	return &Finding{
		Verdict: "malformed", kind: "malformed", Evidence: seen,
		Summary: "Answers come, but are partial or not metadata.",
		Cause:   "Likely the machine is still being set up, or a proxy or captive portal answers in place of the service.",
		Fix:     "At boot, run cloudmeta wait --for instance,network first. Otherwise look at the answer with cloudmeta get PATH.",
	}
}

func eventsSlow(seen string) *Finding {
	return &Finding{
		Verdict: verdictEventsSlow, kind: "timeout", Evidence: seen,
		Summary: "Scheduled events do not answer, though the rest of the service does. This is no eviction notice: whether an event is pending is unknown.",
		Cause:   "Likely this is the VM's first events request, which switches the feed on and can take two minutes. Later ones can hang too.",
		Fix:     "Wait it out with cloudmeta events --timeout 3m. Make monitors report a timeout as unknown, as cloudmeta check events does.",
	}
}

func gkeHidden(seen string) *Finding {
	return &Finding{
		Verdict: "keys_hidden", kind: "unsupported", from404: true, Evidence: seen,
		Summary: "The VM's events and addresses are hidden, so no preemption notice can arrive here.",
		Cause:   "Likely this is a GKE pod with Workload Identity, which reaches GKE's metadata server instead of the VM's.",
		Fix:     "Run a pod that needs them with hostNetwork: true. One that needs only tokens is fine as it is.",
	}
}

// serviceDown says what is left of OpenStack's metadata without the service.
func serviceDown(drive Check, service Finding) Finding {
	f := Finding{
		Verdict: "no_source", kind: service.kind, Evidence: "the service fails, as below; config drive: " + drive.Detail,
		Summary: "The metadata service is failing, and no config drive can be read in its place.",
	}
	switch {
	case drive.finding != nil:
		f.Cause, f.Fix = drive.finding.Cause, drive.finding.Fix
	case strings.HasPrefix(drive.Detail, noDrive):
		f.Cause = "Likely the instance was created without a drive, or this container cannot see it."
		f.Fix = "Name the drive with --config-drive, or create instances with one:\n  openstack server create --use-config-drive ..."
	default:
		f.Verdict = "drive_only"
		f.Summary = "The metadata service is failing, but the config drive stands in for it."
		f.Cause = "Likely the service is down, or this network has none. The drive was written at launch, so its addresses and tags may be out of date."
		f.Fix = "Reads go on working, marked stale. Where there is never a service, use --source drive."
	}
	return f
}

func sourcesDiffer() *Finding {
	return &Finding{
		Verdict: "sources_differ", kind: "malformed", Evidence: "the two meta_data.json documents have different UUIDs",
		Summary: "The config drive and the service describe different instances.",
		Cause:   "Likely a proxy answers with its own identity, or the drive was copied from another machine.",
		Fix:     "Compare cloudmeta instance --source drive with --source http, and use the source that is right.",
	}
}

// sentence makes one of a hint from the library.
func sentence(hint string) string {
	if hint == "" {
		return ""
	}
	return strings.ToUpper(hint[:1]) + hint[1:] + "."
}
