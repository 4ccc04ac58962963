package imds

import (
	"context"
	"time"
)

// The most that a [Client] accepts of each thing; more is [ErrMalformed]. A
// provider that spends a request on each checks before it starts.
const (
	MaxEvents     = 1000
	MaxInterfaces = 256
	MaxTags       = 1000
)

// A Provider speaks one cloud's protocol: it knows paths and formats, and
// leaves retries, caching, pacing and polling to the [Client].
//
// Its functions send requests through [Fetch]. They may be called
// concurrently, and must return soon after their context ends. A nil function
// makes its call fail with [errors.ErrUnsupported].
type Provider struct {
	Cloud Cloud
	// About describes the cloud to the command and to telemetry.
	About About

	// Err, if set, is a fault in the provider's configuration. If it matches
	// ErrDisabled, every call fails with it; otherwise New does.
	Err error

	// Endpoints returns the service's usual base URLs. The others are tried only
	// when the first cannot be reached.
	Endpoints func() []string
	// EndpointOverride is a base URL that the user set through the vendor's own
	// configuration. It replaces Endpoints, and gives way to Options.Endpoint.
	EndpointOverride string

	// Hedge is how long a request may go unanswered before a second one is sent
	// beside it. The default is 1 s.
	Hedge time.Duration
	// Rate is the service's limit. CredentialsRate is for a service that counts
	// those requests apart.
	Rate, CredentialsRate Rate
	// Session is set if requests need a session token.
	Session *Session

	// Recognize reports whether the firmware's strings prove this cloud.
	Recognize func(DMI) bool
	// Probe returns nil only for an answer that no other cloud would give.
	Probe func(context.Context, *Conn) error
	// Proves reports whether a probe's failure is one that only this cloud gives.
	Proves func(error) bool

	// Source reads from the service.
	Source
	// Local is a second source on the machine itself, written when the machine
	// was made. It is asked first for what does not change (Instance, UserData,
	// SSHKeys), and stands in, marked stale, for the rest. Its ErrNotFound is an
	// answer, so a source that is missing must fail in another way.
	Local Source

	// Credentials fetches a credential, with Expires set.
	Credentials func(context.Context, *Conn, CredentialsOptions) (Credentials, error)
	// CredentialsOutliveExpiry is set if the cloud goes on accepting expired
	// credentials during its own outages.
	CredentialsOutliveExpiry bool
	// CredentialsUnscoped is set if scopes mean nothing on this cloud, so that one
	// credential serves them all.
	CredentialsUnscoped bool

	Attest func(context.Context, *Conn, AttestOptions) (Attestation, error)
	// Get reads a path, which starts with a slash, with a Raw request.
	Get func(ctx context.Context, conn *Conn, path string) ([]byte, error)

	Feeds []Feed
	// Vouch is for feeds whose path is absent when they are idle. With it, a poll's
	// ErrNotFound means no events. It reads something that always exists, before the
	// first such answer is believed and before one removes an event. If that is
	// ErrNotFound too, or errors.ErrUnsupported, the feed is blind instead.
	Vouch func(context.Context, *Conn) error
	// Approve is given only an event that the client's guards let through.
	Approve func(context.Context, *Conn, Event) error
}

// A Source reads what describes a machine. The client fills in
// [Instance.Cloud], [Address.Primary] and every [Freshness], and normalizes
// [Address.MAC].
type Source struct {
	Instance func(context.Context, *Conn) (Instance, error)
	// Network calls found with all that it knows, last with the full answer. The
	// earlier calls are what the caller gets if the rest fails or comes too late.
	// Found keeps no reference to its argument.
	Network  func(ctx context.Context, conn *Conn, found func(Network)) error
	Tags     func(context.Context, *Conn) (map[string]string, error)
	UserData func(context.Context, *Conn) ([]byte, error)
	// SSHKeys may return several keys in one string; the client splits them into
	// lines, and drops blanks and repeats.
	SSHKeys func(context.Context, *Conn) ([]string, error)
}

// A Rate is a limit on requests. The zero value is no limit.
type Rate struct {
	// No more than Requests are sent in any span of Per. Part of that is kept
	// for event polls.
	Requests int
	Per      time.Duration
	// InFlight limits the requests under way, apart from event polls.
	InFlight int
	// Optional is set if the service may not enforce the limit, so that it is
	// kept only after a 429.
	Optional bool
}

// A Session describes a token that every request must carry. The client gets
// one when it is first needed, renews it early, and replaces it after a 401.
type Session struct {
	// Header is the request header that carries the token.
	Header string
	// Open gets a token. Its own requests carry none.
	Open func(context.Context, *Conn) (token Secret, expires time.Time, err error)
	// Fallback, if set, is asked whether requests can go without a token; nil
	// means yes, for five minutes or until a 401. Cause matches ErrDenied if Open
	// was refused. It matches ErrTimeout if Open's request reached the service
	// and is still unanswered; then Open carries on, and Fallback's error is the
	// explanation for callers whose time runs out.
	Fallback func(ctx context.Context, conn *Conn, cause error) error
}

// A Feed is one source of events. Feeds are polled independently.
type Feed struct {
	Name string
	// Interval is the time from one poll to the next. The default is 5 s.
	Interval time.Duration

	// Poll returns all the feed's pending events; the client fills in Feed,
	// FirstSeen and any missing ID. If some cannot be read, it returns the others with an error. An
	// error that matches errors.ErrUnsupported says that the feed does not exist
	// here, which ends a watch if it goes for all its feeds.
	//
	// An Estimated time counts from the moment of the poll. The client keeps the
	// first estimate, and drops it if it cannot tell when the event appeared.
	Poll func(context.Context, *Conn) ([]Event, error)

	// Wait, if set, is a long poll, which runs beside Poll. It returns when the
	// feed differs from version, which is "" at first, or after a time that it
	// must bound itself. Its requests are neither hedged nor retried.
	Wait func(ctx context.Context, conn *Conn, version string) (events []Event, newVersion string, err error)
}
