package clients

import (
	"net"
	"net/http"
	"net/url"

	digitalocean "github.com/digitalocean/go-metadata"
	hetzner "github.com/hetznercloud/hcloud-go/v2/hcloud/metadata"
)

// DigitalOcean returns DigitalOcean's own client for the fake.
func (f *Fence) DigitalOcean() *digitalocean.Client {
	return digitalocean.NewClient(digitalocean.WithBaseURL(&url.URL{Scheme: "http", Host: f.host}), digitalocean.WithHTTPClient(f.httpClient()))
}

// Hetzner returns Hetzner's own client for the fake.
func (f *Fence) Hetzner() *hetzner.Client {
	return hetzner.NewClient(hetzner.WithEndpoint(f.URL()+"/hetzner/v1/metadata"), hetzner.WithHTTPClient(f.httpClient()))
}

func (f *Fence) httpClient() *http.Client {
	return &http.Client{Transport: &http.Transport{DialContext: f.guard(new(net.Dialer).DialContext)}}
}
