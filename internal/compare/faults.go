package main

import (
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

var (
	onAWS       = []imds.Cloud{imds.AWS}
	onGCP       = []imds.Cloud{imds.GCP}
	onAzure     = []imds.Cloud{imds.Azure}
	threeClouds = []imds.Cloud{imds.AWS, imds.GCP, imds.Azure}
)

func always(target string) func(imds.Cloud) string {
	return func(imds.Cloud) string { return target }
}

// hangBound is the most that one hung request may cost.
func hangBound(cloud imds.Cloud) time.Duration {
	if cloud == imds.Azure || cloud == imds.OpenStack {
		return 1200 * time.Millisecond
	}
	return 350 * time.Millisecond
}

func faultRows() []scenario {
	hang := func(cloud imds.Cloud) string { return "≤ " + span(hangBound(cloud)) }
	caching := func(cloud imds.Cloud) []string { return cachingPeers[cloud] }
	return []scenario{
		{name: "hop-limit-v1", title: "The token request gets no answer, and IMDSv1 is allowed: two reads in a row", clouds: onAWS,
			target: always("≤ 1 s, then no delay"), run: hopLimitWithFallback},
		{name: "hop-limit-v2-2s", title: "The token request gets no answer, and IMDSv2 is required (2 s deadline)", clouds: onAWS,
			target: always("`ErrHopLimit`"), run: hopLimit(2 * time.Second)},
		{name: "hop-limit-v2-30s", title: "The token request gets no answer, and IMDSv2 is required (30 s deadline)", clouds: onAWS,
			target: always("`ErrHopLimit`"), run: hopLimit(30 * time.Second)},
		{name: "revoked", title: "The session token is revoked: the slowest of 50 callers", clouds: onAWS, alone: true,
			target: always("≤ 50 ms, one PUT, none fails"), run: revoked},
		{name: "hang-first", title: "The first request hangs", clouds: allClouds,
			target: hang, run: hangOnce("")},
		{name: "hang-first-get", title: "The token request succeeds, and the next request hangs", clouds: onAWS,
			target: hang, run: hangOnce("GET")},
		{name: "hang-20th", title: "Every 20th request hangs (200 calls, 2 s deadline)", clouds: allClouds,
			target: func(cloud imds.Cloud) string { return hang(cloud) + ", none fails" }, run: hangOften},
		{name: "slow-600ms", title: "Every reply takes 0.6 s (60 s deadline)", clouds: allClouds,
			target: always("succeeds"), run: slow(600 * time.Millisecond)},
		{name: "slow-6s", title: "Every reply takes 6 s (60 s deadline)", clouds: allClouds,
			target: always("succeeds"), run: slow(6 * time.Second)},
		{name: "throttled", title: "The service answers 429 with `Retry-After: 3` for 3 s", clouds: allClouds,
			target: always("3.0 s, no early retry"), run: throttled},
		{name: "throttled-deadline", title: "The same, with a 1 s deadline", clouds: allClouds,
			target: always("`ErrThrottled` at once"), run: throttledPastDeadline},
		{name: "gone-10s", title: "The service answers 410 for 10 s", clouds: onAzure,
			target: always("≤ 2 s after it heals"), run: gone(10 * time.Second)},
		{name: "gone-65s", title: "The service answers 410 for 65 s", clouds: onAzure,
			target: always("≤ 2 s after it heals"), run: gone(65 * time.Second)},
		{name: "silent-first", title: "The service never answers: the first call, with no deadline", clouds: allClouds,
			target: always("10 s"), run: silentFirst},
		{name: "silent-later", title: "The service has not answered for 11 s: the next 50 calls, 100 ms apart", clouds: allClouds,
			target: always("< 1 ms, but for the breaker's trial"), run: silentLater},
		{name: "silent-heals", title: "The service does not answer for 16 s, and is called every 100 ms: the first success", clouds: allClouds,
			target: always("≤ 5 s after it heals"), run: silentHeals},
		{name: "refusing", title: "The service refuses connections, and 50 goroutines read in a loop for 10 s, pausing 100 ms", clouds: allClouds,
			target: always("≤ 30 connection attempts"), run: refusing},
		{name: "refresh-outage", title: "The service answers 503 while a valid credential is due for renewal (10 callers, 30 s deadline)", clouds: threeClouds, peers: caching,
			target: always("served, no caller blocks"), run: refreshOutage},
		{name: "cold-identity", title: "1,000 callers ask a new client for the machine's identity (Google's client reads only the ID)", clouds: allClouds, alone: true,
			peers: func(cloud imds.Cloud) []string {
				if cloud == imds.Azure {
					return nil
				}
				return usualPeers[cloud]
			},
			target: always("as many as for one caller"), run: cold(func(l *lab) op { return l.identity })},
		{name: "cold-credential", title: "1,000 callers ask a new client for the same credential", clouds: threeClouds, peers: caching, alone: true,
			target: always("as many as for one caller"), run: cold(func(l *lab) op { return l.credential })},
		{name: "html", title: "The service answers with an HTML page and status 200", clouds: allClouds,
			target: always("`ErrMalformed` from every typed read"), run: webPage},
		{name: "cut-off", title: "One response body is cut off", clouds: allClouds,
			target: always("retried"), run: cutOff},
		{name: "endless", title: "The response body never ends", clouds: allClouds, alone: true,
			target: always("refused, < 16 MiB"), run: endless},
		{name: "proxy", title: "`HTTP_PROXY` is set", clouds: allClouds,
			target: always("not used"), run: proxy},
		{name: "redirect", title: "The service redirects (307) to another server", clouds: allClouds,
			target: always("not followed"), run: redirect},
	}
}
