package clients

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/cloudmeta/cloudmeta/imds"
)

// A Plain client sends one request at a time and never retries. It is the measure
// of how much load a client needs to put on a service. It is for one goroutine.
type Plain struct {
	cloud imds.Cloud
	base  string
	http  *http.Client
	token string
}

// Plain returns a plain client for the fake.
func (f *Fence) Plain(cloud imds.Cloud) *Plain {
	return &Plain{cloud: cloud, base: f.URL(), http: &http.Client{
		Transport:     &http.Transport{DialContext: f.guard(new(net.Dialer).DialContext)},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       10 * time.Second,
	}}
}

// Get reads a path. On AWS it first gets a session token, if it has none.
func (p *Plain) Get(ctx context.Context, path string) (body string, err error) {
	if p.cloud != imds.AWS {
		return p.send(ctx, http.MethodGet, path, http.Header{"Metadata": {"true"}, "Metadata-Flavor": {"Google"}})
	}
	if p.token == "" {
		if p.token, err = p.send(ctx, http.MethodPut, "/latest/api/token", http.Header{"X-Aws-Ec2-Metadata-Token-Ttl-Seconds": {"21600"}}); err != nil {
			return "", err
		}
	}
	return p.send(ctx, http.MethodGet, path, http.Header{"X-Aws-Ec2-Metadata-Token": {p.token}})
}

func (p *Plain) send(ctx context.Context, method, path string, header http.Header) (string, error) {
	req, err := http.NewRequestWithContext(ctx, method, p.base+path, nil)
	if err != nil {
		return "", err
	}
	req.Header = header
	resp, err := p.http.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, 64<<10))
	if err != nil {
		return "", err
	}
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s %s: %s", method, path, resp.Status)
	}
	return string(body), nil
}

// Watch reads the preemption feed once a second until ctx ends, and reports each
// time whether there was a notice.
func (p *Plain) Watch(ctx context.Context, report func(preempted bool)) error {
	feed := map[imds.Cloud]struct{ path, sign string }{
		imds.AWS:   {path: "/latest/meta-data/spot/instance-action", sign: "terminate"},
		imds.Azure: {path: "/metadata/scheduledevents?api-version=2020-07-01", sign: "Preempt"},
		imds.GCP:   {path: "/computeMetadata/v1/instance/preempted", sign: "TRUE"},
	}[p.cloud]
	for tick := time.Tick(time.Second); ; {
		body, _ := p.Get(ctx, feed.path) // like most programs, it takes a failure for no notice
		report(strings.Contains(body, feed.sign))
		select {
		case <-tick:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// AWSTags reads the list of tags, and then each one in turn.
func (p *Plain) AWSTags(ctx context.Context) (map[string]string, error) {
	const dir = "/latest/meta-data/tags/instance"
	keys, err := p.Get(ctx, dir)
	if err != nil {
		return nil, err
	}
	tags := make(map[string]string)
	for key := range strings.FieldsSeq(keys) {
		if tags[key], err = p.Get(ctx, dir+"/"+key); err != nil {
			return nil, err
		}
	}
	return tags, nil
}
