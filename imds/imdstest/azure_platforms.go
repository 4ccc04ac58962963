package imdstest

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing/fstest"
	"time"
)

// NewAppService returns the token endpoint of App Service, which Functions and
// Container Apps have too. [Machine.Secret] is the value of IDENTITY_HEADER.
func NewAppService() *Server { return newServer(appService{}, sampleApp()) }

// NewAzureML returns the token endpoint of an Azure ML compute. [Machine.Secret] is
// the value of MSI_SECRET. For a client ID that is missing or no GUID it gives a
// user's token, as Azure ML does.
func NewAzureML() *Server { return newServer(azureML{}, sampleApp()) }

// NewCloudShell returns the token endpoint of Azure Cloud Shell.
func NewCloudShell() *Server { return newServer(cloudShell{}, Machine{}) }

// NewArc returns the Azure Arc agent. Its challenges name key files in [Server.Host],
// and each key works once.
func NewArc() *Server { return newServer(&arc{keys: fstest.MapFS{}}, sampleApp()) }

func sampleApp() Machine {
	return Machine{
		ID: "3b9d5c70-1111-4222-8333-444455556666", Name: "shop", Region: "westeurope",
		Account: "11111111-2222-4333-8444-555555555555", Secret: "imdstest-identity-secret",
		Identities: []Identity{{ClientID: "a99c11e7-1111-4222-8333-444455556666", ObjectID: "a990b1ec-1111-4222-8333-444455556666", System: true}},
		Azure:      AzureSettings{ResourceGroup: "demo-rg"},
	}
}

// azurePlatform is the part that Azure's token endpoints share.
type azurePlatform struct{ jsonService }

func (p azurePlatform) failure(c *call, status int) reply {
	return p.reject(c, status, http.StatusText(status))
}

func (p azurePlatform) reject(c *call, status int, message string) reply {
	code := strings.ReplaceAll(http.StatusText(status), " ", "")
	return p.answer(c, status, toJSON(object{"error": object{"code": code, "message": message}}))
}

// platformToken returns the body of a token, with its expiry as a string.
func platformToken(s *Server, holder, resource string) object {
	cred := s.credential(holder+" "+resource, 24*time.Hour)
	return object{
		"access_token": fmt.Sprintf("imdstest-workload-token-%d-for-%s", cred.serial, holder),
		"expires_on":   strconv.FormatInt(s.serviceTime(cred.expires).Unix(), 10),
		"resource":     resource,
		"token_type":   "Bearer",
	}
}

// findIdentity returns the identity that has the IDs given, or with none, the system's.
func findIdentity(m *Machine, clientID, objectID, resourceID string) (Identity, bool) {
	matches := func(want, have string) bool { return want == "" || strings.EqualFold(want, have) }
	i := slices.IndexFunc(m.Identities, func(id Identity) bool {
		if clientID+objectID+resourceID == "" {
			return id.System
		}
		return matches(clientID, id.ClientID) && matches(objectID, id.ObjectID) && matches(resourceID, id.ResourceID)
	})
	if i < 0 {
		return Identity{}, false
	}
	return m.Identities[i], true
}

type appService struct{ azurePlatform }

func (appService) env(m *Machine, base string) map[string]string {
	env := map[string]string{
		"WEBSITE_INSTANCE_ID": m.ID, "WEBSITE_SITE_NAME": m.Name, "WEBSITE_RESOURCE_GROUP": m.Azure.ResourceGroup,
		"WEBSITE_OWNER_NAME": m.Account + "+" + m.Azure.ResourceGroup + "-webspace", "REGION_NAME": m.Region,
	}
	if len(m.Identities) > 0 {
		endpoint := cmp.Or(base, "http://127.0.0.1:41601") + "/msi/token"
		env["IDENTITY_ENDPOINT"], env["IDENTITY_HEADER"] = endpoint, m.Secret
		env["MSI_ENDPOINT"], env["MSI_SECRET"] = endpoint, m.Secret
	}
	return env
}

func (a appService) failure(c *call, status int) reply {
	return a.reject(c, status, http.StatusText(status))
}

func (a appService) reject(c *call, status int, message string) reply {
	return a.answer(c, status, toJSON(object{"statusCode": status, "message": message, "correlationId": "c0441e1a-1111-4222-8333-444455556666"}))
}

func (a appService) serve(c *call) (reply, error) {
	m, q := &c.server.machine, c.Query
	id, found := findIdentity(m, q.Get("client_id"), cmp.Or(q.Get("object_id"), q.Get("principal_id")), q.Get("mi_res_id"))
	switch {
	case c.Method != http.MethodGet || !strings.EqualFold(strings.TrimSuffix(c.Path, "/"), "/msi/token"):
		return a.failure(c, http.StatusNotFound), nil
	case c.Header.Get("X-Identity-Header") != m.Secret:
		return a.answer(c, http.StatusForbidden, ""), nil
	case q.Get("api-version") != "2019-08-01" || q.Get("resource") == "":
		return a.reject(c, http.StatusBadRequest, "The api-version or the resource is wrong."), nil
	case strings.HasSuffix(q.Get("resource"), "/.default"):
		return a.reject(c, http.StatusInternalServerError, "An unexpected error occurred while fetching the token."), nil
	case !found:
		return a.reject(c, http.StatusBadRequest, "Unable to load the proper Managed Identity."), nil
	}
	token := platformToken(c.server, id.ClientID, q.Get("resource"))
	token["client_id"] = id.ClientID
	return a.answer(c, http.StatusOK, toJSON(token)), nil
}

type azureML struct{ azurePlatform }

func (azureML) env(m *Machine, base string) map[string]string {
	clientID := "clientid" // Azure ML sets this literal text on a compute with no identity.
	if len(m.Identities) > 0 {
		clientID = m.Identities[0].ClientID
	}
	return map[string]string{
		"MSI_ENDPOINT": cmp.Or(base, "http://127.0.0.1:46808") + "/MSI/auth", "MSI_SECRET": m.Secret, "DEFAULT_IDENTITY_CLIENT_ID": clientID,
	}
}

func (a azureML) serve(c *call) (reply, error) {
	m, holder := &c.server.machine, c.Query.Get("clientid")
	switch _, found := findIdentity(m, holder, "", ""); {
	case c.Method != http.MethodGet || c.Path != "/MSI/auth":
		return a.failure(c, http.StatusNotFound), nil
	case c.Header.Get("Secret") != m.Secret:
		return a.failure(c, http.StatusUnauthorized), nil
	case c.Query.Get("api-version") != "2017-09-01" || c.Query.Get("resource") == "":
		return a.failure(c, http.StatusBadRequest), nil
	case len(holder) != 36 || strings.Count(holder, "-") != 4: // not a GUID
		holder = "user"
	case !found:
		return a.reject(c, http.StatusBadRequest, "Identity not found"), nil
	}
	token := platformToken(c.server, holder, c.Query.Get("resource"))
	token["expires_on"], _ = strconv.ParseInt(fmt.Sprint(token["expires_on"]), 10, 64)
	return a.answer(c, http.StatusOK, toJSON(token)), nil
}

type cloudShell struct{ azurePlatform }

func (cloudShell) env(_ *Machine, base string) map[string]string {
	return map[string]string{"MSI_ENDPOINT": cmp.Or(base, "http://localhost:50342") + "/oauth2/token"}
}

func (s cloudShell) serve(c *call) (reply, error) {
	form, err := url.ParseQuery(string(c.body))
	isForm := err == nil && strings.HasPrefix(c.Header.Get("Content-Type"), "application/x-www-form-urlencoded")
	switch {
	case c.Path != "/oauth2/token":
		return s.failure(c, http.StatusNotFound), nil
	case c.Method != http.MethodPost || !isForm || c.Header.Get("Metadata") != "true" || form.Get("resource") == "":
		return s.failure(c, http.StatusBadRequest), nil
	}
	return s.answer(c, http.StatusOK, toJSON(platformToken(c.server, "user", form.Get("resource")))), nil
}

const (
	arcTokenPath = "/metadata/identity/oauth2/token"
	arcKeptKeys  = 100 // a key that is never used lapses after this many more
)

type arc struct {
	azurePlatform
	keys       fstest.MapFS // those not yet used
	challenges int
}

func (*arc) env(_ *Machine, base string) map[string]string {
	base = cmp.Or(base, "http://127.0.0.1:40342")
	return map[string]string{"IDENTITY_ENDPOINT": base + arcTokenPath, "IMDS_ENDPOINT": base}
}

func (a *arc) serve(c *call) (reply, error) {
	m, q := &c.server.machine, c.Query
	switch {
	case c.Method != http.MethodGet || c.Header.Get("Metadata") != "true" || q.Get("api-version") != "2020-06-01":
		return a.failure(c, http.StatusBadRequest), nil
	case c.Path == "/metadata/instance":
		return a.answer(c, http.StatusOK, toJSON(object{"compute": object{
			"vmId": m.ID, "name": m.Name, "location": m.Region, "vmSize": "", "zone": "",
			"subscriptionId": m.Account, "resourceGroupName": m.Azure.ResourceGroup,
			"resourceId": "/subscriptions/" + m.Account + "/resourceGroups/" + m.Azure.ResourceGroup + "/providers/Microsoft.HybridCompute/machines/" + m.Name,
		}})), nil
	case c.Path != arcTokenPath:
		return a.failure(c, http.StatusNotFound), nil
	case q.Get("resource") == "":
		return a.failure(c, http.StatusBadRequest), nil
	case !a.useKey(c.Header.Get("Authorization")):
		return a.challenge(c), nil
	}
	id, found := findIdentity(m, q.Get("client_id"), q.Get("object_id"), q.Get("msi_res_id"))
	if !found {
		return a.reject(c, http.StatusBadRequest, "Identity not found"), nil
	}
	token := platformToken(c.server, id.ClientID, q.Get("resource"))
	for _, selector := range []string{"client_id", "object_id", "msi_res_id"} {
		if q.Has(selector) {
			token[selector] = q.Get(selector)
		}
	}
	return a.answer(c, http.StatusOK, toJSON(token)), nil
}

func (a *arc) challenge(c *call) reply {
	name := func(n int) string { return fmt.Sprintf("var/opt/azcmagent/tokens/%08d.key", n) }
	a.challenges++
	delete(a.keys, name(a.challenges-arcKeptKeys))
	a.keys[name(a.challenges)] = &fstest.MapFile{Data: fmt.Appendf(nil, "%s-%d", c.server.machine.Secret, a.challenges)}
	r := a.failure(c, http.StatusUnauthorized)
	r.header.Set("WWW-Authenticate", "Basic realm=/"+name(a.challenges))
	return r
}

func (a *arc) useKey(authorization string) bool {
	for name, file := range a.keys {
		if authorization == "Basic "+string(file.Data) {
			delete(a.keys, name)
			return true
		}
	}
	return false
}
