package imdstest

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// NewAzure returns the Azure service of a VM that has a system-assigned identity
// and answers its first scheduled-events request at once.
func NewAzure() *Server {
	m := sampleMachine("00:0d:3a:11:aa:22", "10.2.0.7", "203.0.113.7")
	m.ID = "7d1c0b52-3e44-4f6a-9a10-5b2c8e9f0a11"
	// In a scale set the two differ, and events use the first.
	m.Name, m.Hostname = "web_37", "web000011"
	m.Type = "Standard_D4s_v5"
	m.Image = "Canonical:ubuntu-24_04-lts:server:24.04.202601010"
	m.Account = "11111111-2222-4333-8444-555555555555"
	m.Region, m.Zone = "westeurope", "2"
	m.Identities = []Identity{{
		ClientID: "0f0e0d0c-1111-4222-8333-444455556666",
		ObjectID: "0a0b0c0d-1111-4222-8333-444455556666",
		System:   true,
	}}
	m.Azure = AzureSettings{ResourceGroup: "demo-rg", ScaleSet: "web"}
	return newServer(&azure{}, m)
}

const (
	azureRate             = 5 // requests a second
	azureIdentityRate     = 20
	azureIdentityInFlight = 5
)

var azureVersions = []string{
	"2017-03-01", "2017-04-02", "2017-08-01", "2017-10-01", "2017-12-01", "2018-02-01", "2018-04-02",
	"2018-10-01", "2019-02-01", "2019-03-11", "2019-04-30", "2019-06-01", "2019-06-04", "2019-08-01",
	"2019-08-15", "2019-11-01", "2020-06-01", "2020-07-15", "2020-09-01", "2020-10-01", "2020-12-01",
	"2021-01-01", "2021-02-01", "2021-03-01", "2021-05-01", "2021-08-01", "2021-10-01", "2021-11-01",
	"2021-11-15", "2021-12-13", "2023-07-01", "2023-11-15", "2024-03-15", "2024-07-17", "2025-04-07",
}

type azure struct {
	general, identity window
	identityInFlight  int
	eventsReady       time.Time // when the slow first call ends
	eventsAsked       time.Time // the latest events request
}

func isAzureIdentity(c *call) bool { return strings.HasPrefix(c.Path, "/metadata/identity/") }

func (a *azure) admit(c *call) bool {
	if !isAzureIdentity(c) {
		if a.general.full(c.Time, azureRate, time.Second) {
			return false
		}
		a.general.add(c.Time, azureRate)
		return true
	}
	if a.identityInFlight >= azureIdentityInFlight || a.identity.full(c.Time, azureIdentityRate, time.Second) {
		return false
	}
	a.identity.add(c.Time, azureIdentityRate)
	a.identityInFlight++
	c.release = func() { a.identityInFlight-- }
	return true
}

func (*azure) answer(_ *call, status int, body string) reply {
	h := http.Header{"Content-Type": {"application/json; charset=utf-8"}, "Server": {"IMDS/150.870.65.1544"}}
	return reply{status: status, header: h, body: body}
}

func (a *azure) failure(c *call, status int) reply {
	return a.reject(c, status, http.StatusText(status))
}

// reject answers with an error in the form that the endpoint uses.
func (a *azure) reject(c *call, status int, why string) reply {
	if !isAzureIdentity(c) {
		return a.answer(c, status, toJSON(object{"error": why}))
	}
	code := "invalid_request"
	switch {
	case status == http.StatusUnauthorized:
		code = "unauthorized_client"
	case status == http.StatusForbidden:
		code = "access_denied"
	case status == http.StatusTooManyRequests:
		code = "too_many_requests"
	case status == http.StatusGone || status == http.StatusServiceUnavailable:
		code = "service_unavailable"
	case status >= http.StatusInternalServerError:
		code = "server_error"
	}
	return a.identityError(c, status, code, why)
}

func (a *azure) identityError(c *call, status int, code, why string) reply {
	return a.answer(c, status, toJSON(object{"error": code, "error_description": why}))
}

func (a *azure) serve(c *call) (reply, error) {
	if r, bad := a.check(c); bad {
		return r, nil
	}
	path, ok := strings.CutPrefix(strings.TrimSuffix(c.Path, "/"), "/metadata/")
	if !ok {
		return a.failure(c, http.StatusNotFound), nil
	}
	if path == "scheduledevents" {
		return a.scheduledEvents(c)
	}
	if c.Method != http.MethodGet {
		return a.failure(c, http.StatusMethodNotAllowed), nil
	}
	known := azureVersions
	if newest := c.server.machine.Azure.NewestVersion; newest != "" {
		known = slices.DeleteFunc(slices.Clone(known), func(v string) bool { return v > newest })
	}
	if path == "versions" {
		return a.answer(c, http.StatusOK, toJSON(object{"apiVersions": known})), nil
	}

	var since string
	var handle func(*call) reply
	switch {
	case path == "instance" || strings.HasPrefix(path, "instance/"):
		handle = a.instance
	case path == "loadbalancer":
		since, handle = "2020-10-01", a.loadBalancer
	case path == "attested/document":
		since, handle = "2018-10-01", a.attest
	case path == "identity/oauth2/token":
		since, handle = "2018-02-01", a.token
	case path == "identity/info":
		since, handle = "2018-02-01", a.identityInfo
	default:
		return a.failure(c, http.StatusNotFound), nil
	}
	if v := c.Query.Get("api-version"); v < since || !slices.Contains(known, v) {
		return a.badVersion(c, known), nil
	}
	return handle(c), nil
}

// check applies the rules that all endpoints share.
func (a *azure) check(c *call) (r reply, bad bool) {
	if !strings.EqualFold(c.Header.Get("Metadata"), "true") {
		const why = "Required metadata header not specified"
		if isAzureIdentity(c) {
			return a.identityError(c, http.StatusBadRequest, "bad_request_102", why), true
		}
		return a.reject(c, http.StatusBadRequest, "Bad request. "+why), true
	}
	if c.forwarded() {
		return a.reject(c, http.StatusBadRequest, "Bad request. X-Forwarded-For is not allowed"), true
	}
	for name, values := range c.Query {
		if len(values) > 1 {
			return a.reject(c, http.StatusBadRequest, "Bad request. Repeated parameter "+strconv.Quote(name)), true
		}
	}
	if slices.Contains(c.server.machine.Azure.UnavailableVersions, c.Query.Get("api-version")) {
		return a.failure(c, http.StatusNotFound), true
	}
	return reply{}, false
}

func (a *azure) badVersion(c *call, known []string) reply {
	const why = "Bad request. api-version is invalid or was not specified in the request."
	if isAzureIdentity(c) {
		return a.reject(c, http.StatusBadRequest, why)
	}
	newest := slices.Clone(known[max(len(known)-3, 0):])
	slices.Reverse(newest)
	return a.answer(c, http.StatusBadRequest, toJSON(object{"error": why, "newest-versions": newest}))
}
