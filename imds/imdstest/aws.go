package imdstest

import (
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// NewAWS returns the EC2 service of an instance that has a role, shows its tags
// and requires IMDSv2.
func NewAWS() *Server {
	m := sampleMachine("02:aa:bb:cc:dd:01", "10.0.1.5", "203.0.113.5")
	m.ID = "i-0123456789abcdef0"
	m.Hostname = "ip-10-0-1-5.eu-west-1.compute.internal"
	m.Type = "m7i.large"
	m.Image = "ami-0aaaabbbbccccdddd"
	m.Account = "111122223333"
	m.Region, m.Zone = "eu-west-1", "eu-west-1b"
	m.Identities = []Identity{{Name: "node-role"}}
	return newServer(&aws{launched: time.Now()}, m)
}

const (
	awsTokenHeader = "X-Aws-Ec2-Metadata-Token"
	awsTTLHeader   = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
	awsMaxTTL      = 21600
	awsMeta        = "/meta-data/"
	awsRoles       = awsMeta + "iam/security-credentials/"
)

type aws struct {
	launched time.Time
	tree     cached[files]
}

func (*aws) admit(*call) bool { return true }

func (*aws) answer(c *call, status int, body string) reply {
	h := http.Header{"Content-Type": {"text/plain"}, "Server": {"EC2ws"}, "Connection": {"close"}}
	if ttl := c.Header.Get(awsTTLHeader); ttl != "" && c.Method == http.MethodPut && status == http.StatusOK {
		h.Set(awsTTLHeader, ttl)
	}
	return reply{status: status, header: h, body: body}
}

func (a *aws) failure(c *call, status int) reply {
	if status == http.StatusUnauthorized {
		return a.answer(c, status, "")
	}
	title := strconv.Itoa(status) + " - " + http.StatusText(status)
	r := a.answer(c, status, `<?xml version="1.0" encoding="iso-8859-1"?>`+"\n"+
		`<html xmlns="http://www.w3.org/1999/xhtml" xml:lang="en" lang="en">`+"\n"+
		" <head>\n  <title>"+title+"</title>\n </head>\n <body>\n  <h1>"+title+"</h1>\n </body>\n</html>\n")
	r.header.Set("Content-Type", "text/html")
	return r
}

func (a *aws) serve(c *call) (reply, error) {
	s := c.server
	version, path, _ := strings.Cut(strings.TrimPrefix(c.Path, "/"), "/")
	path = "/" + path
	if path == "/api/token" {
		return a.issueToken(c, version), nil
	}
	if c.Method != http.MethodGet && c.Method != http.MethodHead {
		return a.failure(c, http.StatusMethodNotAllowed), nil
	}
	var left time.Duration
	if tokens := c.Header[awsTokenHeader]; len(tokens) > 0 || !s.machine.AWS.AllowIMDSv1 {
		left = time.Until(s.sessions.expiry[nth(tokens, 0)])
		if len(tokens) != 1 || left <= 0 {
			return a.failure(c, http.StatusUnauthorized), nil
		}
	}
	body, ok := a.read(s, version, path)
	if !ok {
		return a.failure(c, http.StatusNotFound), nil
	}
	r := a.answer(c, http.StatusOK, body)
	if left > 0 {
		r.header.Set(awsTTLHeader, seconds(left))
	}
	if path == "/user-data" {
		r.header.Set("Content-Type", "application/octet-stream")
	}
	return r, nil
}

func (a *aws) issueToken(c *call, version string) reply {
	ttl, err := strconv.Atoi(c.Header.Get(awsTTLHeader))
	switch {
	case c.Method != http.MethodPut:
		return a.failure(c, http.StatusMethodNotAllowed)
	case version != "latest" || c.forwarded():
		return a.failure(c, http.StatusForbidden)
	case err != nil || ttl < 1 || ttl > awsMaxTTL:
		return a.failure(c, http.StatusBadRequest)
	}
	return a.answer(c, http.StatusOK, c.server.sessions.issue(c.Time, time.Duration(ttl)*time.Second))
}

func (a *aws) read(s *Server, version, path string) (string, bool) {
	if version == "" && path == "/" {
		return "latest", true
	}
	if version != "latest" {
		return "", false
	}
	body, ok := a.tree.get(s, a.build).read(path)
	if role := strings.TrimPrefix(path, awsRoles); ok && role != path && role != "" {
		cred := s.credential(strings.TrimSuffix(role, "/"), 6*time.Hour)
		body = toJSON(object{
			"Code":            "Success",
			"LastUpdated":     rfc3339(s.serviceTime(cred.issued)),
			"Type":            "AWS-HMAC",
			"AccessKeyId":     fmt.Sprintf("ASIAIMDSTEST%08d", cred.serial),
			"SecretAccessKey": fmt.Sprintf("imdstest-secret-key-%d", cred.serial),
			"Token":           fmt.Sprintf("imdstest-session-token-%d", cred.serial),
			"Expiration":      rfc3339(s.serviceTime(cred.expires)),
		})
	}
	return body, ok
}

func (a *aws) build(s *Server) files {
	m := &s.machine
	partition, domain := "aws", "amazonaws.com"
	switch {
	case strings.HasPrefix(m.Region, "cn-"):
		partition, domain = "aws-cn", "amazonaws.com.cn"
	case strings.HasPrefix(m.Region, "us-gov-"):
		partition = "aws-us-gov"
	}
	f := files{
		awsMeta + "instance-action":     "none",
		awsMeta + "instance-life-cycle": "on-demand",
		awsMeta + "services/partition":  partition,
		awsMeta + "services/domain":     domain,
	}
	if m.Spot {
		f[awsMeta+"instance-life-cycle"] = "spot"
	}
	f.put(awsMeta+"instance-id", m.ID)
	f.put(awsMeta+"instance-type", m.Type)
	f.put(awsMeta+"ami-id", m.Image)
	f.put(awsMeta+"hostname", m.Hostname)
	f.put(awsMeta+"local-hostname", m.Hostname)
	f.put(awsMeta+"placement/region", m.Region)
	f.put(awsMeta+"placement/availability-zone", m.Zone)
	if m.AWS.ZoneID != "" {
		f.put(awsMeta+"placement/availability-zone-id", m.AWS.ZoneID)
	}
	f.put("/user-data", string(m.UserData))

	if !m.AWS.TagsHidden {
		f[awsMeta+"tags/instance/"] = strings.Join(slices.Sorted(maps.Keys(m.Tags)), "\n")
		for key, value := range m.Tags {
			f[awsMeta+"tags/instance/"+key] = value
		}
	}
	f.putKeys(m.SSHKeys)
	if len(m.Identities) > 0 {
		role := m.Identities[0].Name
		f[awsRoles+role] = "" // read fills in the current keys
		f[awsMeta+"iam/info"] = toJSON(object{
			"Code":               "Success",
			"LastUpdated":        rfc3339(s.serviceTime(a.launched)),
			"InstanceProfileArn": "arn:" + partition + ":iam::" + m.Account + ":instance-profile/" + role,
			"InstanceProfileId":  "AIPAIMDSTEST000000001",
		})
	}
	f.putInterfaces(m)
	a.putIdentityCredentials(f, s)
	a.putIdentityDocument(f, m)
	f.putAWSEvents(s)
	return f
}

func (f files) putKeys(keys []string) {
	var listing []string
	for i, key := range keys {
		listing = append(listing, fmt.Sprintf("%d=%s", i, keyName(key)))
		f[fmt.Sprintf("%spublic-keys/%d/openssh-key", awsMeta, i)] = key + "\n"
	}
	f.put(awsMeta+"public-keys/", listing...)
}

func (f files) putInterfaces(m *Machine) {
	const root = awsMeta + "network/interfaces/macs/"
	manyCards := slices.ContainsFunc(m.Interfaces, func(nic Interface) bool { return nic.Card != 0 })
	devices := map[int]int{}
	var listing []string
	for i, nic := range m.Interfaces {
		private, public, v6 := ipv4.of(nic.Private), ipv4.of(nic.Public), ipv6.of(nic.Private, nic.Public)
		if i == 0 {
			f.put(awsMeta+"mac", nic.MAC)
			f.put(awsMeta+"local-ipv4", nth(private, 0))
			f.put(awsMeta+"public-ipv4", nth(public, 0))
			f.put(awsMeta+"ipv6", nth(v6, 0))
		}
		listing = append(listing, nic.MAC+"/")
		dir := root + nic.MAC + "/"
		f.put(dir+"mac", nic.MAC)
		f.put(dir+"owner-id", m.Account)
		f.put(dir+"interface-id", fmt.Sprintf("eni-%017x", i+1))
		f.put(dir+"subnet-id", "subnet-0aaaabbbbccccdddd")
		f.put(dir+"vpc-id", "vpc-0aaaabbbbccccdddd")
		f.put(dir+"device-number", strconv.Itoa(devices[nic.Card]))
		devices[nic.Card]++
		if manyCards {
			f.put(dir+"network-card", strconv.Itoa(nic.Card))
		}
		f.put(dir+"local-ipv4s", private...)
		f.put(dir+"public-ipv4s", public...)
		f.put(dir+"ipv6s", v6...)
		for j, addr := range public {
			f.put(dir+"ipv4-associations/"+addr, nth(private, j))
		}
		if subnet, ok := ipv4.subnet(nic.Private); ok {
			f.put(dir+"subnet-ipv4-cidr-block", subnet.String())
		}
		if subnet, ok := ipv6.subnet(nic.Private); ok {
			f.put(dir+"subnet-ipv6-cidr-blocks", subnet.String())
		}
	}
	// EC2 does not list them in device order, and a client must not rely on it.
	slices.Reverse(listing)
	f.put(root, listing...)
}

// putIdentityCredentials adds the keys that every instance has, with or without a
// role. They carry no permissions, and the emulator never renews them.
func (a *aws) putIdentityCredentials(f files, s *Server) {
	const dir = awsMeta + "identity-credentials/ec2/"
	launched := s.serviceTime(a.launched)
	f[dir+"info"] = toJSON(object{"Code": "Success", "LastUpdated": rfc3339(launched), "AccountId": s.machine.Account})
	f[dir+"security-credentials/ec2-instance"] = toJSON(object{
		"Code":            "Success",
		"LastUpdated":     rfc3339(launched),
		"Type":            "AWS-HMAC",
		"AccessKeyId":     "ASIAIMDSTESTINSTANCE",
		"SecretAccessKey": "imdstest-instance-secret-key",
		"Token":           "imdstest-instance-session-token",
		"Expiration":      rfc3339(launched.Add(6 * time.Hour)),
	})
}

func (a *aws) putIdentityDocument(f files, m *Machine) {
	const dir = "/dynamic/instance-identity/"
	var private any
	if addr, ok := f[awsMeta+"local-ipv4"]; ok {
		private = addr
	}
	doc, _ := json.MarshalIndent(object{
		"accountId":               m.Account,
		"architecture":            "x86_64",
		"availabilityZone":        m.Zone,
		"billingProducts":         nil,
		"devpayProductCodes":      nil,
		"marketplaceProductCodes": nil,
		"imageId":                 m.Image,
		"instanceId":              m.ID,
		"instanceType":            m.Type,
		"kernelId":                nil,
		"pendingTime":             rfc3339(a.launched.Add(m.ClockOffset)),
		"privateIp":               private,
		"ramdiskId":               nil,
		"region":                  m.Region,
		"version":                 "2017-09-30",
	}, "", "  ")
	f[dir+"document"] = string(doc)
	sum := sha512.Sum512(doc)
	f[dir+"signature"] = wrapLines(base64.StdEncoding.EncodeToString(sum[:]), 76)
	f[dir+"pkcs7"] = wrapLines(unsignedPKCS7(string(doc)), 76)
	f[dir+"rsa2048"] = f[dir+"pkcs7"]
}
