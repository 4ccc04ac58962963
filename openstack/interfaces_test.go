package openstack_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/imdstest"
	"github.com/cloudmeta/cloudmeta/internal/chaos/fuzzbed"
	tb "github.com/cloudmeta/cloudmeta/internal/testbed"
	"github.com/cloudmeta/cloudmeta/openstack"
)

const (
	proxmoxMetaData   = `{"uuid":"5c3f","network_config":{"content_path":"/content/0000"}}`
	proxmoxInterfaces = "auto lo\niface lo inet loopback\n\nauto eth0\niface eth0 inet static\n        address 192.0.2.10\n        gateway 192.0.2.1\n"
)

func driveOnly(t *testing.T, files map[string]string) *imds.Client {
	provider := openstack.Provider(&openstack.Options{Source: openstack.SourceDrive})
	return tb.Client(t, provider, down(imdstest.Refuse()), func(o *imds.Options) { o.Endpoint, o.Host = "", mounted(files) })
}

func TestAProxmoxDriveHasAnAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := mounted(map[string]string{"latest/meta_data.json": proxmoxMetaData, "content/0000": proxmoxInterfaces})
		got := tb.Must(onHost(t, host, down(imdstest.Blackhole())).Network(t.Context()))(t)
		tb.Equal(t, tb.Addresses(got), []string{"192.0.2.10*"})
	})
}

func TestTheServiceMayPointToAnInterfacesFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := imdstest.NewOpenStack()
		tb.Serve(server, "meta_data.json", proxmoxMetaData)
		tb.Serve(server, "/openstack/content/0000", proxmoxInterfaces)
		server.Inject(imdstest.Fault{Effect: imdstest.Status(404)})
		got := tb.Must(tb.Client(t, openstack.Provider(nil), server).Network(t.Context()))(t)
		tb.Equal(t, tb.Addresses(got), []string{"192.0.2.10*"})
	})
}

func TestInterfacesFiles(t *testing.T) {
	address := func(ip string, nic int, primary bool, mac string) imds.Address {
		return imds.Address{IP: tb.IPs(ip)[0], Interface: nic, Primary: primary, MAC: mac}
	}
	var many strings.Builder
	for i := range imds.MaxInterfaces + 1 {
		fmt.Fprintf(&many, "iface eth%d inet dhcp\n", i)
	}
	for _, tt := range []struct {
		name, file string
		want       []imds.Address
		wantErr    error
	}{
		{
			name: "both families, an alias and a MAC address",
			file: "iface eth0 inet static\r\n address 192.0.2.10/24\r\n hwaddress ether 02:00:00:00:00:AA\r\n" +
				"iface eth0 inet6 static\n address 2001:db8::10\niface eth0:1 inet static\n address 192.0.2.11\n# address 192.0.2.12\n",
			want: []imds.Address{
				address("192.0.2.10", 0, true, "02:00:00:00:00:aa"),
				address("2001:db8::10", 0, true, "02:00:00:00:00:aa"),
				address("192.0.2.11", 0, false, "02:00:00:00:00:aa"),
			},
		},
		{
			name: "a static interface after a DHCP one",
			file: "iface eth0 inet dhcp\niface eth1 inet static\n address 192.0.2.10\niface lo inet static\n address 127.0.0.2\n",
			want: []imds.Address{address("192.0.2.10", 1, true, "")},
		},
		{name: "DHCP alone", file: "iface eth0 inet dhcp\n", wantErr: imds.ErrNotFound},
		{name: "another format", file: "version: 2\nethernets: {}\n", wantErr: imds.ErrNotFound},
		{name: "a bad address", file: "iface eth0 inet static\n address 192.0.2\n", wantErr: imds.ErrMalformed},
		{name: "too many interfaces", file: many.String(), wantErr: imds.ErrMalformed},
		{name: "too long", file: proxmoxInterfaces + strings.Repeat("#\n", 200_000), wantErr: imds.ErrMalformed},
	} {
		tb.Run(t, tt.name, func(t *testing.T) {
			got, err := driveOnly(t, map[string]string{"latest/meta_data.json": proxmoxMetaData, "content/0000": tt.file}).Network(t.Context())
			tb.Equal(t, err, tt.wantErr)
			tb.Equal(t, got.Addresses, tt.want)
		})
	}
}

func TestNetworkConfigCannotPointElsewhere(t *testing.T) {
	for _, path := range []string{"/content/../latest/user_data", "/content/..", "/content/", "/latest/user_data"} {
		client := driveOnly(t, map[string]string{
			"latest/meta_data.json": strings.Replace(proxmoxMetaData, "/content/0000", path, 1), "latest/user_data": proxmoxInterfaces,
		})
		assert.ErrorIs(t, tb.Err(client.Network(t.Context())), imds.ErrMalformed, path)
	}
}

func FuzzInterfacesFile(f *testing.F) {
	f.Setenv("CLOUDMETA_ENDPOINT", "")
	f.Add(proxmoxInterfaces)
	f.Add("iface a inet dhcp\niface b:1 inet6\nhwaddress CANARY\naddress ::1/64\niface a\naddress CANARY")
	f.Fuzz(func(t *testing.T, file string) {
		synctest.Test(t, func(t *testing.T) {
			client := driveOnly(t, map[string]string{"latest/meta_data.json": proxmoxMetaData, "content/0000": file})
			if _, err := fuzzbed.Network(t, &fuzzbed.Bed{Client: client, Context: t.Context()}, nil); err != nil {
				assert.NotContains(t, fuzzbed.CheckError(t, err), fuzzbed.Canary)
			}
		})
	})
}
