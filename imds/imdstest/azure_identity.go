package imdstest

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

func (a *azure) identityInfo(c *call) reply {
	return a.answer(c, http.StatusOK, `{"tenantId":"99999999-8888-4777-8666-555555555555"}`)
}

func (a *azure) token(c *call) reply {
	resource := c.Query.Get("resource")
	switch {
	case resource == "":
		return a.reject(c, http.StatusBadRequest, "Required audience parameter not specified")
	case strings.HasSuffix(resource, "/.default"), isOtherCloudsManager(&c.server.machine, resource):
		return a.identityError(c, http.StatusBadRequest, "invalid_resource", "The resource principal was not found in the tenant")
	}
	id, selector, problem := chooseAzureIdentity(c)
	if problem != "" {
		return a.reject(c, http.StatusBadRequest, problem)
	}
	cred := c.server.credential(fmt.Sprint(id, " ", resource), 24*time.Hour)
	cred.issued, cred.expires = c.server.serviceTime(cred.issued), c.server.serviceTime(cred.expires)
	// Azure counts expires_in from when the token was issued, so for a cached token
	// it is more than the time that is left.
	lifetime := strconv.FormatInt(cred.expires.Unix()-cred.issued.Unix(), 10)
	body := object{
		"access_token":   fmt.Sprintf("imdstest-access-token-%d", cred.serial),
		"client_id":      id.ClientID,
		"expires_in":     lifetime,
		"expires_on":     strconv.FormatInt(cred.expires.Unix(), 10),
		"ext_expires_in": lifetime,
		"not_before":     strconv.FormatInt(cred.issued.Add(-5*time.Minute).Unix(), 10),
		"resource":       resource,
		"token_type":     "Bearer",
	}
	switch selector {
	case "object_id":
		body[selector] = id.ObjectID
	case "msi_res_id", "mi_res_id":
		body[selector] = id.ResourceID
	}
	return a.answer(c, http.StatusOK, toJSON(body))
}

// isOtherCloudsManager reports whether resource is the Resource Manager of an Azure
// cloud other than the one that the machine's settings name, if they name one.
func isOtherCloudsManager(m *Machine, resource string) bool {
	owner := map[string]string{
		"https://management.azure.com":         "AzurePublicCloud",
		"https://management.chinacloudapi.cn":  "AzureChinaCloud",
		"https://management.usgovcloudapi.net": "AzureUSGovernmentCloud",
	}[strings.TrimSuffix(resource, "/")]
	return owner != "" && m.Azure.Environment != "" && !strings.EqualFold(owner, m.Azure.Environment)
}

// chooseAzureIdentity returns the identity that a request asks for and the query
// parameter that chose it, or the description of the service's error.
func chooseAzureIdentity(c *call) (id Identity, selector, problem string) {
	m := &c.server.machine
	for _, name := range []string{"client_id", "object_id", "msi_res_id", "mi_res_id"} {
		if !c.Query.Has(name) || name == "mi_res_id" && m.Azure.ContainerInstance {
			continue
		}
		if selector != "" {
			return id, "", "Only one of client_id, object_id and msi_res_id may be specified"
		}
		selector = name
	}
	want := c.Query.Get(selector)
	i := slices.IndexFunc(m.Identities, func(id Identity) bool {
		have := id.ResourceID
		switch selector {
		case "":
			return id.System || len(m.Identities) == 1
		case "client_id":
			have = id.ClientID
		case "object_id":
			have = id.ObjectID
		}
		return have != "" && strings.EqualFold(have, want)
	})
	switch {
	case i >= 0:
		return m.Identities[i], selector, ""
	case selector == "" && len(m.Identities) > 1:
		return id, "", "Multiple user assigned identities exist, please specify the clientId / resourceId of the identity in the token request"
	}
	return id, "", "Identity not found"
}

var azureNonce = regexp.MustCompile(`^[0-9A-Za-z]{0,32}$`)

func (a *azure) attest(c *call) reply {
	const layout = "01/02/06 15:04:05 -0700"
	nonce := c.Query.Get("nonce")
	if !azureNonce.MatchString(nonce) {
		return a.reject(c, http.StatusBadRequest, "Bad request. The nonce is invalid")
	}
	m, now := &c.server.machine, c.server.serviceTime(time.Now()).UTC()
	payload := toJSON(object{
		"nonce":          cmp.Or(nonce, now.Format("20060102-150405")),
		"vmId":           m.ID,
		"subscriptionId": m.Account,
		"sku":            nth(strings.Split(m.Image, ":"), 2),
		"licenseType":    "",
		"plan":           object{"name": "", "product": "", "publisher": ""},
		"timeStamp":      object{"createdOn": now.Format(layout), "expiresOn": now.Add(6 * time.Hour).Format(layout)},
	})
	return a.answer(c, http.StatusOK, toJSON(object{
		"encoding": "pkcs7", "signature": unsignedPKCS7(payload),
	}))
}
