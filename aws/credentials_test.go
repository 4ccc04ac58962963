package aws_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

const keysPath = "security-credentials/node-role"

// aws/aws-sdk-go-v2#1995
func TestThrottlingIsNotAMissingRole(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		server.Inject(imdstest.Fault{Effect: imdstest.Status(429), Path: "iam/", For: 4 * time.Second})
		assert.NotErrorIs(t, tb.Is(t, tb.Err(client.Credentials(tb.Deadline(t, time.Second), nil)), imds.ErrThrottled), imds.ErrNotFound)
		tb.Together(100, func() { tb.Equal(t, tb.Err(client.Credentials(t.Context(), nil)), nil) })
		if n := len(server.Requests()); n > 16 {
			t.Errorf("%d requests", n)
		}
	})
}

func TestNoRoleIsNotRemembered(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		server.Update(func(m *imdstest.Machine) { m.Identities = nil })
		tb.Is(t, tb.Err(client.Credentials(t.Context(), nil)), imds.ErrNoIdentity, imds.ErrNotFound)
		time.AfterFunc(5*time.Second, func() {
			server.Update(func(m *imdstest.Machine) { m.Identities = []imdstest.Identity{{Name: "late"}} })
		})
		tb.Equal(t, tb.Must(client.Credentials(t.Context(), &imds.CredentialsOptions{WaitForIdentity: true}))(t).Identity, "late")
		tb.Is(t, tb.Err(client.Credentials(t.Context(), &imds.CredentialsOptions{ClientID: "x"})), imds.ErrInvalid)
	})
}

func TestAProxyMayNameTheRoleByItsARN(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		const arn = "arn:aws:iam::111122223333:role/web"
		tb.Serve(server, arn, `{"AccessKeyId":"A","SecretAccessKey":"s","Token":"t","Expiration":"2100-01-01T00:00:00Z"}`)
		tb.Serve(server, "security-credentials/", arn)
		tb.Equal(t, tb.Must(client.Credentials(t.Context(), nil))(t).Identity, arn)
	})
}

// aws/aws-cli#2060
func TestAnErrorInsideA200(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		heal := tb.Serve(server, keysPath, `{"Code":"AssumeRoleUnauthorizedAccess","Message":"role cannot be assumed"}`)
		e := tb.Is(t, tb.Err(client.Credentials(t.Context(), nil)), imds.ErrDenied)
		assert.Contains(t, e.Error(), `"AssumeRoleUnauthorizedAccess": role cannot be assumed`)
		assert.Contains(t, e.Hint, "trust policy")
		heal()
		heal = tb.Serve(server, keysPath, `{"Code":"success","AccessKeyId":"A","Token":"t","Expiration":"2100-01-01T00:00:00Z"}`)
		tb.Is(t, tb.Err(client.Credentials(tb.Deadline(t, time.Second), nil)), imds.ErrMalformed)
		heal()
		assert.Contains(t, tb.Must(client.Credentials(t.Context(), nil))(t).AccessKeyID, "ASIA")
	})
}

// smithy-lang/smithy-rs#2687
func TestKeysNearTheirEndAreReplacedInTime(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		server.Update(func(m *imdstest.Machine) { m.CredentialLifetime = 5 * time.Minute })
		tb.Equal(t, tb.Must(client.Credentials(t.Context(), nil))(t).Expires, time.Now().Add(5*time.Minute))
		for range 1200 {
			time.Sleep(time.Second)
			if got := tb.Must(client.Credentials(t.Context(), nil))(t); got.Stale || time.Until(got.Expires) < time.Minute {
				t.Fatalf("got %+v", got)
			}
		}
		if n := len(tb.Requests(server, keysPath)); n > 70 {
			t.Errorf("%d refreshes in 20 minutes", n)
		}
	})
}

func TestExpiredKeysAreReturnedMarked(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		server.Update(func(m *imdstest.Machine) { m.CredentialLifetime = -time.Hour })
		expires := time.Now().Add(-time.Hour)
		expectExpired := func() {
			for range 300 {
				if got := tb.Must(client.Credentials(t.Context(), nil))(t); !got.Stale || got.RefreshErr == nil || got.Expires.Sub(expires).Abs() > 5*time.Minute {
					t.Fatalf("got %+v", got)
				}
				time.Sleep(time.Second)
			}
		}
		expectExpired()
		if n := len(tb.Requests(server, keysPath)); n < 5 || n > 11 {
			t.Errorf("%d refreshes in 5 minutes", n)
		}
		heal := server.Inject(imdstest.Fault{Effect: imdstest.Hang()})
		expectExpired()
		heal()

		// With the role detached there is no outage to ride out.
		server.Update(func(m *imdstest.Machine) { m.Identities = nil })
		time.Sleep(time.Minute)
		tb.Is(t, tb.Err(client.Credentials(t.Context(), nil)), imds.ErrNoIdentity)
		time.Sleep(time.Minute)
		server.Inject(imdstest.Fault{Effect: imdstest.Status(503), For: 2 * time.Second})
		tb.Is(t, tb.Err(client.Credentials(tb.Deadline(t, time.Second), nil)), imds.ErrUnavailable)
		server.Update(func(m *imdstest.Machine) { m.Identities, m.CredentialLifetime = []imdstest.Identity{{Name: "new"}}, 0 })
		assert.False(t, tb.Must(client.Credentials(t.Context(), nil))(t).Stale)
	})
}

func TestOneCredentialServesEveryScope(t *testing.T) {
	run(t, func(t *testing.T, client *imds.Client, server *imdstest.Server) {
		want := tb.Must(client.Credentials(t.Context(), nil))(t)
		server.Inject(imdstest.Fault{Effect: imdstest.Refuse()})
		assert.True(t, tb.Must(client.Credentials(t.Context(), &imds.CredentialsOptions{Scopes: []string{"a"}}))(t) == want)
	})
}
