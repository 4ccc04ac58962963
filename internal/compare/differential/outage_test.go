package differential

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
)

// tokenThroughOutage checks that an SDK's requests carry the token at hand until
// it expires, then fail, and carry a new one when the service is back.
func tokenThroughOutage(t *testing.T, fake *imdstest.Server, client *imds.Client, opts *imds.CredentialsOptions, authorization func() (string, error)) {
	t.Helper()
	first, issued := must(authorization()), must(client.Credentials(t.Context(), opts))
	same(t, "authorization", first, "Bearer "+issued.AccessToken.Reveal())

	fake.Inject(imdstest.Fault{Effect: imdstest.Status(http.StatusServiceUnavailable)})
	var waited time.Duration
	for left := time.Until(issued.Expires) / 2; left > time.Second; left /= 2 {
		time.Sleep(time.Until(issued.Expires) - left)
		asked := time.Now()
		if got, err := authorization(); got != first || err != nil {
			t.Fatalf("%v before expiry: same token %t, error %v", left, got == first, err)
		}
		waited += time.Since(asked)
	}
	if waited > time.Second {
		t.Errorf("requests waited %v in all, which is more than the second that the first renewal gets", waited)
	}

	time.Sleep(time.Until(issued.Expires) + time.Second)
	if _, err := authorization(); !errors.Is(err, imds.ErrUnavailable) {
		t.Errorf("after expiry: error %v, want ErrUnavailable", err)
	}

	fake.Heal()
	time.Sleep(time.Minute)
	renewed := must(authorization())
	if renewed == first {
		t.Error("the token was not renewed after the outage")
	}
	same(t, "authorization", renewed, "Bearer "+must(client.Credentials(t.Context(), opts)).AccessToken.Reveal())
}
