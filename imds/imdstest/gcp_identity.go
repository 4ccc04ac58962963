package imdstest

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

func (g *gcp) accounts(m *Machine) object {
	out := object{}
	for i, id := range m.Identities {
		account := keys{
			"aliases":  []string{},
			"email":    id.Name,
			"scopes":   gcpScopes(m),
			"token":    endpoint(func(c *call) reply { return g.token(c, id.Name) }),
			"identity": endpoint(func(c *call) reply { return g.identity(c, id.Name) }),
		}
		out[id.Name] = account
		if i == 0 {
			account["aliases"] = []string{"default"}
			out["default"] = account
		}
	}
	return out
}

func gcpScopes(m *Machine) []string {
	if m.GCP.Scopes == nil {
		return []string{"https://www.googleapis.com/auth/cloud-platform"}
	}
	return m.GCP.Scopes
}

func (g *gcp) token(c *call, email string) reply {
	m := &c.server.machine
	enforce := gcpFlag(c, "enforce_scopes")
	if gcpFlag(c, "wait_for_change") || c.Query.Has("enforce_scopes") && !enforce {
		return g.failure(c, http.StatusBadRequest)
	}
	key := email
	isWorkload := m.GCP.WorkloadIdentity || g.serverless != ""
	if enforce || isWorkload || strings.EqualFold(m.Tags["enable-access-token-enforce-scopes"], "true") {
		key += c.Query.Get("scopes")
		for scope := range strings.SplitSeq(c.Query.Get("scopes"), ",") {
			// Only a VM's token is limited by access scopes.
			if scope != "" && !isWorkload && !slices.Contains(gcpScopes(m), scope) {
				return g.failure(c, http.StatusBadRequest)
			}
		}
	}
	cred := c.server.credential(key, time.Hour)
	return g.answerJSON(c, http.StatusOK, object{
		"access_token": fmt.Sprintf("imdstest-access-token-%d", cred.serial),
		"expires_in":   int64(time.Until(cred.expires) / time.Second),
		"token_type":   "Bearer",
	})
}

// identity returns a JWT whose signature is only a hash.
func (g *gcp) identity(c *call, email string) reply {
	audience, format := c.Query.Get("audience"), cmp.Or(c.Query.Get("format"), "standard")
	if audience == "" || format != "standard" && format != "full" || gcpFlag(c, "wait_for_change") {
		return g.failure(c, http.StatusBadRequest)
	}
	const subject = "100000000000000000001"
	m, now := &c.server.machine, c.server.serviceTime(time.Now())
	claims := object{
		"iss": "https://accounts.google.com",
		"aud": audience,
		"sub": subject,
		"azp": subject,
		"iat": now.Unix(),
		"exp": now.Add(cmp.Or(m.CredentialLifetime, time.Hour)).Unix(),
	}
	if format == "full" {
		vm := object{
			"project_id":                  m.Account,
			"project_number":              m.GCP.ProjectNumber,
			"zone":                        m.Zone,
			"instance_id":                 m.ID,
			"instance_name":               m.Name,
			"instance_creation_timestamp": 946684800,
		}
		if gcpFlag(c, "licenses") {
			vm["license_id"] = []string{"1000000"}
		}
		claims["email"], claims["google"] = email, object{"compute_engine": vm}
	}
	encode := base64.RawURLEncoding.EncodeToString
	signed := encode([]byte(`{"alg":"RS256","kid":"imdstest","typ":"JWT"}`)) + "." + encode([]byte(toJSON(claims)))
	sum := sha256.Sum256([]byte(signed))
	return g.answer(c, http.StatusOK, signed+"."+encode(sum[:]))
}
