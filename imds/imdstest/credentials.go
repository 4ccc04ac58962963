package imdstest

import (
	"cmp"
	"fmt"
	"maps"
	"time"
)

// RevokeTokens makes every AWS session token issued so far invalid.
func (s *Server) RevokeTokens() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.sessions.expiry)
}

// RotateCredentials makes the service issue new keys or access tokens from the
// next request on.
func (s *Server) RotateCredentials() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.credentials.issued)
}

// sessions are the live AWS session tokens.
type sessions struct {
	expiry  map[string]time.Time
	count   int // how many have ever been issued
	sweepAt int // the size at which expired tokens are next dropped
}

func (t *sessions) issue(now time.Time, ttl time.Duration) string {
	if t.expiry == nil {
		t.expiry = make(map[string]time.Time)
	}
	if len(t.expiry) >= t.sweepAt {
		maps.DeleteFunc(t.expiry, func(_ string, end time.Time) bool { return !end.After(now) })
		t.sweepAt = 2*len(t.expiry) + 16
	}
	t.count++
	token := fmt.Sprintf("AQAEAimdstestSession%034d==", t.count)
	t.expiry[token] = now.Add(ttl)
	return token
}

// A credential is a set of keys or an access token. Its text is made from serial.
type credential struct {
	serial          int
	issued, expires time.Time
	renewing        bool
}

// credentials is the service's own cache, by identity and audience.
type credentials struct {
	issued  map[string]*credential
	count   int // how many have ever been issued
	sweepAt int // the size at which expired credentials are next dropped
}

// credential returns the cached credential for key, or a new one if that is about
// to expire. The machine's CredentialLifetime, if set, replaces defaultLifetime.
func (s *Server) credential(key string, defaultLifetime time.Duration) credential {
	now := time.Now()
	lifetime := cmp.Or(s.machine.CredentialLifetime, defaultLifetime)
	cache := &s.credentials
	if old := cache.issued[key]; old != nil {
		left := old.expires.Sub(now)
		if lifetime < 0 || left > min(5*time.Minute, lifetime/2) {
			return *old
		}
		// GKE renews in the background, so the request that starts the renewal
		// still gets the old token.
		if s.machine.GCP.WorkloadIdentity && !old.renewing && left > time.Minute {
			old.renewing = true
			return *old
		}
	}
	if cache.issued == nil {
		cache.issued = make(map[string]*credential)
	}
	if len(cache.issued) >= cache.sweepAt {
		maps.DeleteFunc(cache.issued, func(_ string, c *credential) bool { return !c.expires.After(now) })
		cache.sweepAt = 2*len(cache.issued) + 16
	}
	cache.count++
	fresh := &credential{serial: cache.count, issued: now, expires: now.Add(lifetime)}
	cache.issued[key] = fresh
	return *fresh
}
