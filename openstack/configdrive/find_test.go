package configdrive

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var errIO = errors.New("input/output error")

func relabeled(image string) []byte {
	data := bytes.ReplaceAll(raw(image), []byte("config-2"), []byte("cidata  "))
	return bytes.ReplaceAll(data, []byte("CONFIG-2"), []byte("EFI     "))
}

// cutAtMetadata ends an image after its directories and before the file.
func cutAtMetadata(data []byte) []byte {
	return data[:len(data)-len(from(data, must(readFrom(data, metaData))))]
}

func TestFind(t *testing.T) {
	iso := raw("nova.iso.gz")
	type testCase struct {
		want  string
		setUp func(h *fakeHost)
	}
	cases := map[string]testCase{
		"mount before device": {
			want: "/mnt/config",
			setUp: func(h *fakeHost) {
				h.addMount("mnt/config")
				h.addDevice("sr0", iso)
			},
		},
		"empty and unrelated mount points": {
			want: "/dev/sr0",
			setUp: func(h *fakeHost) {
				h.files["mnt/config"] = &fstest.MapFile{Mode: fs.ModeDir}
				h.files["var/config/openstack"] = &fstest.MapFile{}
				h.files["config-drive"] = &fstest.MapFile{}
				h.addDevice("sr0", iso)
			},
		},
		"link before scan": {
			want: "/dev/disk/by-label/config-2",
			setUp: func(h *fakeHost) {
				h.files["dev/disk/by-label/config-2"] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../sr0")}
				h.addDevice("sr0", iso)
			},
		},
		"upper-case link": {
			want: "/dev/disk/by-label/CONFIG-2",
			setUp: func(h *fakeHost) {
				h.files["dev/disk/by-label/CONFIG-2"] = &fstest.MapFile{Data: raw("fat12.vfat.gz")}
			},
		},
		"dangling link": {
			want: "/dev/sr0",
			setUp: func(h *fakeHost) {
				h.files["dev/disk/by-label/config-2"] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../sr9")}
				h.addDevice("sr0", iso)
			},
		},
		"no link": {want: "/dev/sr0", setUp: func(h *fakeHost) { h.addDevice("sr0", iso) }},
		"upper-case FAT label": {
			want:  "/dev/vdb",
			setUp: func(h *fakeHost) { h.addDevice("vdb", raw("fat16-4k-sector.vfat.gz")) },
		},
		"lower-case FAT label": {
			want:  "/dev/vdb",
			setUp: func(h *fakeHost) { h.addDevice("vdb", raw("nova.vfat.gz")) },
		},
		"FAT32 label": {
			want:  "/dev/vdb",
			setUp: func(h *fakeHost) { h.addDevice("vdb", raw("fat32.vfat.gz")) },
		},
		"upper-case ISO label": {
			want: "/dev/sr0",
			setUp: func(h *fakeHost) {
				h.addDevice("sr0", bytes.Replace(iso, []byte("config-2"), []byte("CONFIG-2"), 1))
			},
		},
		"label in the root directory only": {
			want: "/dev/vdb",
			setUp: func(h *fakeHost) {
				h.addDevice("vdb", bytes.Replace(raw("fat12.vfat.gz"), []byte("CONFIG-2"), []byte("NO NAME "), 1))
			},
		},
		"bare metal partition": {
			want: "/dev/nvme0n1p4",
			setUp: func(h *fakeHost) {
				h.addDevice("nvme0n1", append(make([]byte, 510), 0x55, 0xaa))
				h.addDevice("nvme0n1p1", relabeled("fat32.vfat.gz"))
				h.addDevice("nvme0n1p2", make([]byte, 1<<16))
				h.addDevice("nvme0n1p4", raw("partition-64m.iso.gz"))
			},
		},
		"slash in the name": {
			want:  "/dev/cciss/c0d0p2",
			setUp: func(h *fakeHost) { h.addDevice("cciss/c0d0p2", iso) },
		},
		"unknown size": {
			want: "/dev/sr0",
			setUp: func(h *fakeHost) {
				h.addDevice("sr0", iso)
				h.fail("open sys/class/block/sr0/size", fs.ErrPermission)
			},
		},
		"past failures": {
			want: "/dev/vdb",
			setUp: func(h *fakeHost) {
				for _, name := range []string{"sr0", "sr1", "vdb"} {
					h.addDevice(name, iso)
				}
				h.fail("open mnt/config/openstack", fs.ErrPermission)
				h.fail("open dev/sr0", fs.ErrPermission)
				h.fail("read dev/sr1", errIO)
				h.addDevice("sr2", iso[:17*isoSector])
				h.addDevice("sr3", cutAtMetadata(iso))
			},
		},
		"only dated versions": {
			want: "/config-drive",
			setUp: func(h *fakeHost) {
				h.files["config-drive/openstack/2012-08-10/meta_data.json"] = &fstest.MapFile{}
			},
		},
	}
	for _, dir := range []string{"config-drive", "media/configdrive", "var/config", "var/lib/cloud/seed/config_drive"} {
		cases["mounted at "+dir] = testCase{want: "/" + dir, setUp: func(h *fakeHost) { h.addMount(dir) }}
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHost()
				c.setUp(h)
				start := time.Now()
				d, err := Find(t.Context(), h)
				require.NoError(t, err)
				assert.Equal(t, c.want, d.Path())
				assert.Zero(t, time.Since(start), "Find had to wait")
				versions, err := d.ReadDirContext(t.Context(), topDir)
				assert.NoError(t, err)
				assert.NotEmpty(t, versions)
				assert.NoError(t, d.Close())
				assert.Zero(t, h.open, "devices left open")
			})
		})
	}
}

func TestFindOpensOnlyWhatItMust(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost()
		for _, name := range []string{"fd0", "loop0", "ram0", "zram0", "nbd0", "sda", "vda"} {
			h.addDevice(name, raw("nova.iso.gz"))
		}
		h.files[sysBlock+"/nbd0/size"].Data = []byte("0\n")
		h.addDevice("sr0", relabeled("nova.iso.gz"))
		defer must(Find(t.Context(), h)).Close()
		assert.Equal(t, []string{"dev/sr0", "dev/sda"}, h.opened)
	})
}

func TestFindInOtherFileSystems(t *testing.T) {
	h := newHost()
	h.addDevice("vdb", raw("fat12.vfat.gz"))
	h.addDevice("vda", []byte("short"))
	for _, f := range h.files {
		f.Mode = 0
	}
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, h.files))
	type incomparable struct{ fstest.MapFS }
	for _, host := range []fs.FS{h.files, incomparable{h.files}, os.DirFS(dir), localFS(dir)} {
		d := must(Find(t.Context(), host))
		checkContents(t, d, hashes("nova"))
		d.Close()
	}
}

func TestFindFails(t *testing.T) {
	iso := raw("nova.iso.gz")
	for name, c := range map[string]struct {
		text  string
		want  []error
		setUp func(h *fakeHost)
	}{
		"nothing": {text: "no config drive", want: []error{ErrNoDrive}, setUp: func(*fakeHost) {}},
		"other labels": {
			text: "no config drive",
			want: []error{ErrNoDrive},
			setUp: func(h *fakeHost) {
				h.addDevice("sr0", relabeled("nova.iso.gz"))
				h.addDevice("sr1", relabeled("nova.iso.gz")[:17*isoSector])
				h.addDevice("vda1", relabeled("fat12.vfat.gz"))
			},
		},
		"container": {
			text: "/dev lacks 1 of",
			want: []error{ErrNoDrive},
			setUp: func(h *fakeHost) {
				h.addDevice("sr0", iso)
				delete(h.files, "dev/sr0")
			},
		},
		"no permission": {
			text: "/dev/sr0: permission denied (reading a device takes root",
			want: []error{fs.ErrPermission},
			setUp: func(h *fakeHost) {
				h.addDevice("sr0", iso)
				h.fail("open dev/sr0", fs.ErrPermission)
			},
		},
		"no permission for many": {
			text: "/dev/vd7: permission denied; and 2 more",
			want: []error{fs.ErrPermission},
			setUp: func(h *fakeHost) {
				for i := range 10 {
					h.addDevice(fmt.Sprint("vd", i), iso)
					h.fail(fmt.Sprint("open dev/vd", i), fs.ErrPermission)
				}
			},
		},
		"no permission to list": {
			text: "/sys/class/block",
			want: []error{fs.ErrPermission},
			setUp: func(h *fakeHost) {
				h.fail("open "+sysBlock, fs.ErrPermission)
			},
		},
		"cut off": {
			text:  "/dev/sr0: malformed",
			want:  []error{ErrMalformed},
			setUp: func(h *fakeHost) { h.addDevice("sr0", cutAtMetadata(iso)) },
		},
		"link to something else": {
			text: "by-label/config-2: malformed",
			want: []error{ErrMalformed},
			setUp: func(h *fakeHost) {
				h.files["dev/disk/by-label/config-2"] = &fstest.MapFile{Data: make([]byte, 1<<16)}
			},
		},
		"every cause is kept": {
			text: "/dev/sr0: input/output error; /dev/vdb: malformed",
			want: []error{errIO, ErrMalformed},
			setUp: func(h *fakeHost) {
				h.addDevice("sr0", iso)
				h.fail("read dev/sr0", errIO)
				h.addDevice("vdb", raw("fat12.vfat.gz")[:1024])
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost()
			c.setUp(h)
			_, err := Find(t.Context(), h)
			wantError(t, err, c.text, c.want...)
			assert.Zero(t, h.open, "devices left open")
		})
	}
}

func TestReadErrorIsNeitherDamageNorAbsence(t *testing.T) {
	h := newHost()
	h.addDevice("sr0", raw("nova.iso.gz"))
	d := must(Find(t.Context(), h))
	defer d.Close()
	h.fail("read dev/sr0", errIO)
	_, err := d.ReadFileContext(t.Context(), metaData)
	wantError(t, err, "/dev/sr0", errIO)
}
