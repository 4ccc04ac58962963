package imds

import (
	"io/fs"
	"net/url"

	"github.com/cloudmeta/cloudmeta/imds/internal/flight"
	"github.com/cloudmeta/cloudmeta/imds/internal/session"
)

// A Conn is a provider's link to its client during one call, and not a network
// connection. It is safe for concurrent use, and must not be kept after the call
// returns.
type Conn struct {
	client     *Client
	op         string
	class      *requestClass
	breakerKey flight.Key // the call that the breaker holds responsible for failures
	flight     *flight.Flight

	silence         *session.SilenceDetector // set while asking for a session token
	history         *readHistory             // set by withPartwayCheck
	retryNoIdentity bool                     // set for CredentialsOptions.WaitForIdentity
	userQuery       *url.Values              // set by Client.GetQuery; a pointer keeps Conn comparable
}

// Host returns the machine's root file system, which is nil for the real one.
// It reports false if the machine must not be searched, because the client has
// been pointed at another endpoint.
func (conn *Conn) Host() (root fs.FS, ok bool) {
	return conn.client.options.Host, conn.client.options.Endpoint == ""
}
