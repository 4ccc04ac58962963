package aws_test

import (
	"encoding/json"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/cloudmeta/cloudmeta/aws"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/chaos/fuzzbed"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
)

var fuzzCloud = fuzzbed.Cloud{
	Provider: func() imds.Provider { return aws.Provider(nil) },
	Server:   imdstest.NewAWS,
	Headers:  []string{"X-Aws-Ec2-Metadata-Token", "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"},
}

var fuzzOver = regexp.MustCompile(`(?i)completed|cancell?ed|\\u`)

func fuzzNoMaintenance(body []byte) bool {
	var entries []json.RawMessage
	if json.Unmarshal(body, &entries) != nil || entries == nil {
		return false
	}
	for _, entry := range entries {
		if !fuzzOver.Match(entry) {
			return false
		}
	}
	return true
}

func FuzzEvents(f *testing.F) {
	inService := func(body []byte) bool { return string(body) == "InService" }
	fuzzCloud.Answers(f,
		fuzzbed.Target{Suffix: "spot/instance-action", Read: fuzzbed.Events(aws.FeedSpot, fuzzbed.Never), Seeds: []string{
			`{"action":"terminate","time":"2000-01-01T00:02:00Z"}`, `{"action":"a b/CANARY","time":7}`, `{"action":["CANARY"]}`,
		}},
		fuzzbed.Target{Suffix: "rebalance", Read: fuzzbed.Events(aws.FeedRebalance, fuzzbed.Never), Seeds: []string{`{"noticeTime":"2000-01-01T00:00:00Z"}`}},
		fuzzbed.Target{Suffix: "target-lifecycle-state", Read: fuzzbed.Events(aws.FeedAutoScaling, inService), Seeds: []string{
			"Warmed:Stopped", "InService\n", "Some:Newer:State", "Ab::",
		}},
		fuzzbed.Target{Suffix: "maintenance/scheduled", Read: fuzzbed.Events(aws.FeedMaintenance, fuzzNoMaintenance), Seeds: []string{
			`[{"EventId":"instance-event-1","Code":"system-reboot","State":"active","NotBefore":"21 Jan 2000 09:00:43 GMT","Description":"CANARY"}]`,
			`[{"Code":"instance-stop","State":"completed"},{"Code":"x","NotAfter":[]},{"EventId":"-"},"CANARY",null]`,
		}},
	)
}

// fuzzToken requires a token that was accepted to be sent back exactly.
func fuzzToken(t *testing.T, b *fuzzbed.Bed, body []byte) (string, error) {
	b.Server.Inject(imdstest.Fault{Effect: imdstest.Respond(200, "ami-1"), Path: "ami-id"})
	value, err := b.Get(b.Context, "/latest/meta-data/ami-id")
	for _, r := range b.Sent() {
		token := r.Header.Get("X-Aws-Ec2-Metadata-Token")
		if token != "" && token != strings.TrimSpace(strings.TrimPrefix(string(body), "\uFEFF")) {
			t.Errorf("the token was sent as %q", token)
		}
	}
	return string(value), err
}

// fuzzWithin requires the service's text to lead to no path outside dir.
func fuzzWithin(dir string, read fuzzbed.Read) fuzzbed.Read {
	return func(t *testing.T, b *fuzzbed.Bed, body []byte) (string, error) {
		value, err := read(t, b, body)
		for _, r := range b.Sent() {
			path := r.URL.Path
			if leaf, ok := strings.CutPrefix(path, "/latest/meta-data/"+dir); ok && strings.Count(leaf, "/") <= 1 {
				continue
			}
			if path != "/latest/api/token" && path != "/latest/meta-data/tags/" && path != "/latest/dynamic/instance-identity/document" {
				t.Errorf("a listing of %s led to %q", dir, path)
			}
		}
		return value, err
	}
}

func fuzzDualStack(t *testing.T, b *fuzzbed.Bed, body []byte) (string, error) {
	b.Server.Update(func(m *imdstest.Machine) {
		m.Interfaces[0].Private = append(m.Interfaces[0].Private, netip.MustParseAddr("2001:db8::5"))
	})
	return fuzzbed.Network(t, b, body)
}

func FuzzReads(f *testing.F) {
	const document = `{"accountId":"111122223333","availabilityZone":"eu-west-1b","instanceId":"i-CANARY","region":"eu-west-1","imageId":null}`
	const keys = `{"Code":"Success","AccessKeyId":"ASIA1","SecretAccessKey":"CANARY","Token":"CANARY","Expiration":"2000-01-01T06:00:00Z"}`
	fuzzCloud.Answers(f,
		fuzzbed.Target{Suffix: "api/token", Read: fuzzToken, Seeds: []string{"AQAE+CANARY/==", "CANARY\r\nX-Added: 1"}},
		fuzzbed.Target{Suffix: "identity/document", Read: fuzzbed.Instance, Seeds: []string{document}},
		fuzzbed.Target{Suffix: "/hostname", Read: fuzzbed.Instance, Seeds: []string{"a.internal b.internal"}},
		fuzzbed.Target{Suffix: "/macs/", Read: fuzzbed.Network, Seeds: []string{"02:aa:bb:cc:dd:01/", "02-AA-BB-CC-DD-01/\n02:aa:bb:cc:dd:02/"}},
		fuzzbed.Target{Suffix: "dd:01/", Read: fuzzbed.Network, Seeds: []string{"device-number\nlocal-ipv4s\npublic-ipv4s", "device-number\nipv6s"}},
		fuzzbed.Target{Suffix: "device-number", Read: fuzzbed.Network, Seeds: []string{"0", "-1", "99999999999999999999"}},
		fuzzbed.Target{Suffix: "local-ipv4s", Read: fuzzbed.Network, Seeds: []string{"10.0.0.9\n10.0.0.1", "::ffff:10.0.0.1", "10.0.0.1\nCANARY"}},
		fuzzbed.Target{Suffix: "ipv6s", Read: fuzzDualStack, Seeds: []string{"2001:db8::1\n2001:db8::2"}},
		fuzzbed.Target{Suffix: "tags/instance", Read: fuzzWithin("tags/instance", fuzzbed.Tags), Seeds: []string{"env\nteam", "..\n../../user-data\na?b=c\n%2F"}},
		fuzzbed.Target{Suffix: "public-keys/", Read: fuzzWithin("public-keys/", fuzzbed.SSHKeys), Seeds: []string{"0=deploy", "0/\n1=../x"}},
		fuzzbed.Target{Suffix: "openssh-key", Read: fuzzbed.SSHKeys, Seeds: []string{tb.SSHKey + " a\r\n\nssh-rsa BBBB b\n"}},
		fuzzbed.Target{Suffix: "user-data", Read: fuzzbed.UserData, Seeds: []string{"\x1f\x8bCANARY"}},
		fuzzbed.Target{Suffix: "security-credentials/", Read: fuzzWithin("iam/security-credentials/", fuzzbed.Credentials), Seeds: []string{"node-role\n", "a+b=c,d@e", "a?b"}},
		fuzzbed.Target{Suffix: "node-role", Read: fuzzbed.Credentials, Seeds: []string{
			keys, strings.Replace(keys, "2000", "1999", 1), strings.Replace(keys, "2000", "9999", 1),
			`{"SecretAccessKey":"CANARY","Expiration":"CANARY"}`, `{"Code":"AssumeRoleUnauthorizedAccess","Message":"no"}`,
		}},
		fuzzbed.Target{Suffix: "signature", Read: fuzzbed.Attest(nil), Seeds: []string{"c2ln\nbmVk", "===="}},
	)
}

func FuzzCallerText(f *testing.F) { fuzzCloud.CallerText(f) }
