// Package imds is a client for cloud instance metadata services.
//
// A [Client] reads a machine's identity, addresses, credentials and
// interruption events through a [Provider], which speaks one cloud's protocol.
// The packages aws, azure, gcp and openstack each have one, and
// cloudmeta.Detect picks among them.
//
// On every cloud, a Client:
//
//   - never panics, and never outlives a call's context, whatever it is sent;
//   - never passes a failure off as an answer, such as "no events";
//   - never holds an event poll back for a breaker or a slow consumer;
//   - serves the last good value through an outage, marked [Freshness.Stale];
//   - returns an [*Error] that names the cause, and the usual fix if there is one.
//
// A call retries until its context's deadline, or for [Options.Timeout] if it
// has none. Identical calls that overlap share their requests.
//
// Programs need only [Client] and the types that it returns. [Provider],
// [Conn], [Fetch] and [Shared] are for those who add a cloud.
package imds
