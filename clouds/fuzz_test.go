package clouds_test

import (
	"strings"
	"testing"

	"github.com/cloudmeta/cloudmeta/clouds/alibaba"
	"github.com/cloudmeta/cloudmeta/clouds/digitalocean"
	"github.com/cloudmeta/cloudmeta/clouds/tencent"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/internal/chaos/fuzzbed"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

func (c cloud) fuzzbed() fuzzbed.Cloud {
	return fuzzbed.Cloud{
		Provider: c.provider, Server: c.server, Query: []string{"audience"},
		Headers: []string{"X-Aliyun-Ecs-Metadata-Token", "X-Aliyun-Ecs-Metadata-Token-Ttl-Seconds", "Authorization"},
	}
}

// target fuzzes a path of the cloud's sample, starting from the sample's body.
func (c cloud) target(path string, read fuzzbed.Read, seeds ...string) fuzzbed.Target {
	return fuzzbed.Target{Suffix: path, Read: read, Seeds: append([]string{c.provider().About.Sample.Paths[path]}, seeds...)}
}

func FuzzAlibaba(f *testing.F) {
	const nic = macs + "00:16:3e:00:00:01/"
	c := onAlibaba
	c.fuzzbed().Answers(f,
		c.target(alibabaDocument, fuzzbed.Instance),
		c.target(alibabaDocument, fuzzbed.Attest(&imds.AttestOptions{Audience: "vault"})),
		c.target("/latest/dynamic/instance-identity/pkcs7", fuzzbed.Attest(nil), "===="),
		c.target(meta+"hostname", fuzzbed.Instance),
		c.target(macs, fuzzbed.Network, "00:16:3e:00:00:02/\n00-16-3E-00-00-01/"),
		c.target(nic+"private-ipv4s", fuzzbed.Network, `["fe80::1%CANARY"]`),
		c.target(meta+"tags/instance/", fuzzbed.Tags, "..\na?b"),
		c.target(meta+"public-keys/", fuzzbed.SSHKeys),
		c.target(meta+"ram/security-credentials/", fuzzbed.Credentials),
		fuzzbed.Target{Suffix: "api/token", Read: fuzzbed.UserData, Seeds: []string{"sample-token", "CANARY\r\nX-Added: 1"}},
		fuzzbed.Target{Suffix: "node-role", Read: fuzzbed.Credentials, Seeds: []string{
			`{"Code":"Success","AccessKeyId":"a","AccessKeySecret":"CANARY","SecurityToken":"CANARY","Expiration":"2000-01-01T06:00:00Z"}`,
		}},
		fuzzbed.Target{Suffix: c.feedPath, Read: fuzzbed.Events(alibaba.FeedSpot, fuzzbed.Never), Seeds: []string{"2000-01-01T00:05:00Z"}},
	)
}

func FuzzAlibabaCallerText(f *testing.F) {
	onAlibaba.fuzzbed().CallerText(f, fuzzbed.Use{
		Call: func(b *fuzzbed.Bed, text string) error {
			return tb.Err(b.Attest(b.Context, &imds.AttestOptions{Audience: text}))
		},
		Carried: fuzzbed.InQuery("audience"),
	})
}

func FuzzTencent(f *testing.F) {
	c := onTencent
	c.fuzzbed().Answers(f,
		c.target(meta+"instance-id", fuzzbed.Instance),
		c.target(meta+"mac", fuzzbed.Network),
		c.target(macs+"52:54:00:AB:00:01/local-ipv4s/", fuzzbed.Network),
		c.target(meta+"public-keys/0/openssh-key", fuzzbed.SSHKeys),
		fuzzbed.Target{Suffix: "node-role", Read: fuzzbed.Credentials, Seeds: []string{
			`{"Code":"Success","TmpSecretId":"a","TmpSecretKey":"CANARY","Token":"CANARY","ExpiredTime":946706400}`,
			`{"Code":"Success","TmpSecretId":"a","TmpSecretKey":"CANARY","Token":"CANARY","ExpiredTime":9223372036854775807}`,
		}},
		fuzzbed.Target{Suffix: c.feedPath, Read: fuzzbed.Events(tencent.FeedSpot, fuzzbed.Never), Seeds: []string{"2000-01-01 08:02:00"}},
	)
}

func FuzzDigitalOcean(f *testing.F) {
	const document = "/metadata/v1.json"
	c := onDigitalOcean
	isBlank := func(body []byte) bool { return strings.TrimSpace(strings.ReplaceAll(string(body), `"`, "")) == "" }
	c.fuzzbed().Answers(f,
		c.target(document, fuzzbed.Instance), c.target(document, fuzzbed.Network), c.target(document, fuzzbed.Tags),
		c.target(document, fuzzbed.UserData), c.target(document, fuzzbed.SSHKeys),
		c.target(c.feedPath, fuzzbed.Events(digitalocean.FeedMaintenance, isBlank), "live_migrate"),
	)
}

func FuzzOracle(f *testing.F) {
	const document = "/opc/v2/instance/"
	c := onOracle
	c.fuzzbed().Answers(f,
		c.target(document, fuzzbed.Instance), c.target(document, fuzzbed.Tags), c.target(document, fuzzbed.SSHKeys),
		c.target(document, fuzzbed.UserData, `{"id":"ocid1.instance.a","metadata":{"user_data":"CANARY!"}}`),
		c.target("/opc/v2/vnics/", fuzzbed.Network, `[{"privateIp":"CANARY"}]`),
	)
}

func FuzzHetzner(f *testing.F) {
	c := onHetzner
	c.fuzzbed().Answers(f,
		c.target(hetznerDocument, fuzzbed.Instance, "instance-id: CANARY", "a: &a {<<: *a}\n<<: *a"),
		c.target(hetznerDocument, fuzzbed.SSHKeys),
		c.target(hetznerDocument+"/network-config", fuzzbed.Network),
		c.target(hetznerDocument+"/private-networks", fuzzbed.Network, "- ip: CANARY", "- null"),
	)
}
