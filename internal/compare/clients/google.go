package clients

import (
	"context"
	"net"
	"net/http"
	"os"
	"reflect"
	"sync/atomic"
	_ "unsafe" // for go:linkname

	"cloud.google.com/go/auth"
	"cloud.google.com/go/compute/metadata"
	"golang.org/x/oauth2/google"
)

// Google's token source reads through the metadata package's own client, which
// has no option for a dialer. Reaching into it keeps every default as shipped.
//
//go:linkname googleClient cloud.google.com/go/compute/metadata.defaultClient
var googleClient *metadata.Client

var googleFence atomic.Pointer[Fence]

// fenceGoogle panics if a new release has moved what it reaches for, so nothing
// ever runs unfenced.
func fenceGoogle() {
	// Without the variable, OnGCE probes the real address.
	os.Setenv("GCE_METADATA_HOST", "127.0.0.1:0")
	for _, field := range []string{"hc", "subClient"} {
		transport := googleHTTP(field).Transport.(*http.Transport)
		dial := transport.Dial //nolint:staticcheck // it is the field that Google sets
		transport.DialContext = func(_ context.Context, network, addr string) (net.Conn, error) {
			if err := googleFence.Load().admit(addr); err != nil {
				return nil, err
			}
			return dial(network, addr)
		}
	}
}

func googleHTTP(field string) *http.Client {
	value := reflect.ValueOf(googleClient).Elem().FieldByName(field)
	return reflect.NewAt(value.Type().Elem(), value.UnsafePointer()).Interface().(*http.Client)
}

// Google points the functions of Google's metadata package, and the token sources
// built on them, at the fake. That holds for the whole process, as does their
// cache of the instance and project IDs.
func (f *Fence) Google() {
	googleFence.Store(f)
	os.Setenv("GCE_METADATA_HOST", f.host)
}

// GoogleAuth returns the token cache of cloud.google.com/go/auth, which unlike
// oauth2's refreshes in the background. It is built by hand because that module's
// own constructor searches the machine for credential files.
func GoogleAuth() auth.TokenProvider { return auth.NewCachedTokenProvider(computeTokens{}, nil) }

type computeTokens struct{}

func (computeTokens) Token(context.Context) (*auth.Token, error) {
	token, err := google.ComputeTokenSource("").Token() // a new source has nothing cached
	if err != nil {
		return nil, err
	}
	return &auth.Token{Value: token.AccessToken, Expiry: token.Expiry}, nil
}
