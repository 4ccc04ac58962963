package imds_test

import (
	"context"
	"encoding/json"
	"errors"
	"math/big"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/internal/chaos/fuzzbed"
)

var fuzzBodies = []string{
	"", "\n", "value", "\uFEFF a \r\n\r\nb\n", "<html>CANARY", `{"a":"CANARY"}`, `{"n":"CANARY","m":{"CANARY":1},"t":"CANARY"}`, `{"t":"CANARY"}`, `{"n":1e999}`,
	`{"m":{"CANARY":1}}`, "CANARY\x00", "\xffCANARY", `{"error":"a\nb","error_description":"\u001b[2J"}`, `{"message":"` + strings.Repeat("é", 300) + `"}`,
}

func fuzzRequireMalformed(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, imds.ErrMalformed) || strings.Contains(err.Error(), fuzzbed.Canary) || len(err.Error()) > 100 {
		t.Errorf("%q is not ErrMalformed, or quotes the body", err)
	}
}

func FuzzResponseText(f *testing.F) {
	for _, seed := range fuzzBodies {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		r := &imds.Response{Status: http.StatusOK, Body: []byte(body)}
		lines, err := r.Lines()
		if err != nil {
			fuzzRequireMalformed(t, err)
		} else if !slices.Equal(strings.Fields(strings.Join(lines, " ")), strings.Fields(strings.TrimPrefix(body, "\uFEFF"))) {
			t.Errorf("the lines %q lose or add a word", lines)
		}
		for i, line := range lines {
			if line == "" || line != strings.TrimSpace(line) || strings.ContainsAny(line, "\n\x00\x1b") || !utf8.ValidString(line) || i == 0 && strings.ContainsAny(line[:1], "<{") {
				t.Errorf("%q is not a line of plain text", line)
			}
		}
		switch text, err := r.Text(); {
		case err != nil:
			if fuzzRequireMalformed(t, err); len(lines) == 1 || text != "" {
				t.Errorf("Text gives %q and %v for the lines %q", text, err, lines)
			}
		case body == "" && text != "", body != "" && !slices.Equal(lines, []string{text}):
			t.Errorf("Text gives %q for the lines %q", text, lines)
		}
		if string(r.Body) != body {
			t.Error("the body was changed")
		}
	})
}

func FuzzResponseJSON(f *testing.F) {
	for _, seed := range fuzzBodies {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		type document struct {
			N int
			M map[string]string
			T time.Time
		}
		err := (&imds.Response{Body: []byte(body)}).JSON(new(document))
		if want := json.Unmarshal([]byte(strings.TrimPrefix(body, "\uFEFF")), new(document)); (err == nil) != (want == nil) {
			t.Errorf("got %v, where the decoder gives %v", err, want)
		}
		if err != nil {
			fuzzRequireMalformed(t, err)
		}
	})
}

// FuzzResponseFail requires the service's message to be one short line, taken from
// nothing but a message field or the first line of a plain error body.
func FuzzResponseFail(f *testing.F) {
	for _, seed := range fuzzBodies {
		f.Add(seed, true)
		f.Add(seed, false)
	}
	messageField := regexp.MustCompile(`(?i)"(error|error_description|message)"|\\u`)
	f.Fuzz(func(t *testing.T, body string, failed bool) {
		r := &imds.Response{Status: http.StatusOK, Body: []byte(body)}
		if failed {
			r.Status = http.StatusForbidden
		}
		e := r.Fail(imds.ErrDenied, "")
		message := strings.TrimPrefix(e.Err.Error(), imds.ErrDenied.Error())
		if !errors.Is(e, imds.ErrDenied) || e.Status != r.Status || utf8.RuneCountInString(message) > 210 || !utf8.ValidString(message) ||
			strings.ContainsFunc(message, func(c rune) bool { return !unicode.IsPrint(c) }) {
			t.Errorf("got %#v, with the message %q", e, message)
		}
		if message != "" && !messageField.MatchString(body) && (!failed || len(message) > len(": ...")+len(fuzzbed.FirstLine(body)) || fuzzbed.FirstLine(body) == "") {
			t.Errorf("%q is taken from a body that is no message", message)
		}
	})
}

func FuzzRetryAfter(f *testing.F) {
	for _, seed := range []string{"", "0", "3", "-1", "1.5", "4294967295", "Sat, 01 Jan 2000 00:00:30 GMT", "Fri, 31 Dec 1999 00:00:00 GMT", "Fri, 31 Dec 9999 00:00:00 GMT", "soon"} {
		f.Add(seed)
	}
	digits := regexp.MustCompile(`^[0-9]+$`)
	f.Fuzz(func(t *testing.T, value string) {
		synctest.Test(t, func(t *testing.T) {
			r := &imds.Response{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {value}}}
			got, want := r.Fail(imds.ErrThrottled, "").RetryAfter, time.Duration(0)
			if at, err := http.ParseTime(value); err == nil && at.After(time.Now()) {
				want = time.Until(at)
			} else if seconds, _ := new(big.Int).SetString(value, 10); digits.MatchString(value) {
				if seconds.BitLen() > 32 && got >= 0 {
					return // more than a century may be ignored, but must not wrap round
				}
				want = time.Duration(seconds.Int64()) * time.Second
			}
			if got != want {
				t.Errorf("got %v, want %v", got, want)
			}
		})
	})
}

type fuzzNoService struct{ requests atomic.Int32 }

func (s *fuzzNoService) RoundTrip(*http.Request) (*http.Response, error) {
	s.requests.Add(1)
	return nil, errors.New("there is no service")
}

// FuzzEventID requires IDs to become label values that are stable and stay apart.
func FuzzEventID(f *testing.F) {
	long := strings.Repeat("a", 70)
	for _, seed := range [][2]string{{"", "-"}, {"a", "a"}, {"a b", "a/b"}, {"{5B0E}", "5B0E"}, {long + "1", long + "2"}, {long[:63], long[:64]}, {"\xff", "\xfe"}, {"é", "_a."}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		read := func(given ...string) (ids []string) {
			poll := func(context.Context, *imds.Conn) (events []imds.Event, _ error) {
				for _, id := range given {
					events = append(events, imds.Event{ID: id})
				}
				return events, nil
			}
			client, err := imds.New(imds.Provider{Cloud: "fuzz", Feeds: []imds.Feed{{Name: "feed", Poll: poll}}},
				&imds.Options{Endpoint: "metadata.invalid", Transport: &fuzzNoService{}})
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			events, err := client.Events(t.Context(), nil)
			if err != nil {
				t.Fatal(err)
			}
			for _, e := range events {
				ids = append(ids, e.ID)
			}
			return ids
		}
		ids := read(a, b)
		if alone := slices.Compact(append(read(a), read(b)...)); !slices.Equal(ids, alone) {
			t.Fatalf("the IDs are %q together, and %q alone", ids, alone)
		}
		// One ID may be the very label that another is given.
		if a != b && len(ids) != 2 && ids[0] != a && ids[0] != b {
			t.Fatalf("two events became one: %q", ids)
		}
		if !fuzzbed.LabelValue.MatchString(ids[0]) || fuzzbed.LabelValue.MatchString(a) && ids[0] != a {
			t.Errorf("%q became %q", a, ids[0])
		}
	})
}

// FuzzDMI requires detection to name a cloud only on evidence, and then to send nothing.
func FuzzDMI(f *testing.F) {
	for _, name := range []string{
		"CLOUDMETA_PROVIDER", "CLOUDMETA_ENDPOINT", "GCE_METADATA_HOST",
		"AWS_EC2_METADATA_DISABLED", "AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE",
	} {
		f.Setenv(name, "")
	}
	f.Add("Amazon EC2\n", "m7i.large\n", "1.0", "i-0123", "")
	f.Add("Xen", "HVM domU", "4.11.amazon", "", "ec2e1916")
	f.Add("Microsoft Corporation", "Virtual Machine", "", "7783-7084-3265-9085-8269-3286-77\n", "")
	f.Add("Google", "Google Compute Engine", "Google", "", "")
	f.Add("CANARY", "OpenStack Nova", "", "", "")
	f.Add("Hetzner", "vServer", "", "", "")
	f.Add("Vultr", "CANARY", "\x00\xff", "CANARY.zstack.io", strings.Repeat("x", 1000))
	f.Add("QEMU", "CANARY", "amazon", "", "ec2")
	evidence := map[imds.Cloud]*regexp.Regexp{
		imds.AWS:       regexp.MustCompile(`(?i)amazon|ec2`),
		imds.Azure:     regexp.MustCompile(`7783-7084-3265-9085-8269-3286-77`),
		imds.GCP:       regexp.MustCompile(`Google`),
		imds.OpenStack: regexp.MustCompile(`OpenStack|OpenTelekomCloud|HUAWEICLOUD|SAP CCloud|Samsung Cloud`),
		"alibaba":      regexp.MustCompile(`Alibaba Cloud ECS`),
		"tencent":      regexp.MustCompile(`Tencent Cloud`),
		"digitalocean": regexp.MustCompile(`DigitalOcean`),
		"oracle":       regexp.MustCompile(`OracleCloud\.com`),
		"hetzner":      regexp.MustCompile(`Hetzner`),
	}
	f.Fuzz(func(t *testing.T, vendor, product, bios, tag, uuid string) {
		host := fstest.MapFS{"sys/hypervisor/uuid": {Data: []byte(uuid)}}
		for name, text := range map[string]string{"sys_vendor": vendor, "product_name": product, "bios_version": bios, "chassis_asset_tag": tag} {
			host["sys/class/dmi/id/"+name] = &fstest.MapFile{Data: []byte(text)}
		}
		providers := cloudmeta.Providers()
		for i := range providers {
			providers[i].Endpoints = func() []string { return []string{"metadata.invalid"} }
		}
		synctest.Test(t, func(t *testing.T) {
			service, start := &fuzzNoService{}, time.Now()
			client, err := imds.Detect(t.Context(), providers, &imds.Options{Host: host, Transport: service})
			if err != nil {
				if !errors.Is(err, imds.ErrNotDetected) || strings.Contains(err.Error(), fuzzbed.Canary) || time.Since(start) > 2*time.Second || vendor == "Amazon EC2" {
					t.Errorf("after %v: %v", time.Since(start), err)
				}
				return
			}
			defer client.Close()
			if all := strings.Join([]string{vendor, product, bios, tag, uuid}, "\n"); !evidence[client.Cloud()].MatchString(all) || service.requests.Load() > 0 {
				t.Errorf("%s was named after %d requests", client.Cloud(), service.requests.Load())
			}
		})
	})
}
