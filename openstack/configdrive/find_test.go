package configdrive

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"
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
		"mount before device": {"/mnt/config", func(h *fakeHost) {
			h.addMount("mnt/config")
			h.addDevice("sr0", iso)
		}},
		"empty and unrelated mount points": {"/dev/sr0", func(h *fakeHost) {
			h.files["mnt/config"] = &fstest.MapFile{Mode: fs.ModeDir}
			h.files["var/config/openstack"] = &fstest.MapFile{}
			h.files["config-drive"] = &fstest.MapFile{}
			h.addDevice("sr0", iso)
		}},
		"link before scan": {"/dev/disk/by-label/config-2", func(h *fakeHost) {
			h.files["dev/disk/by-label/config-2"] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../sr0")}
			h.addDevice("sr0", iso)
		}},
		"upper-case link": {"/dev/disk/by-label/CONFIG-2", func(h *fakeHost) {
			h.files["dev/disk/by-label/CONFIG-2"] = &fstest.MapFile{Data: raw("fat12.vfat.gz")}
		}},
		"dangling link": {"/dev/sr0", func(h *fakeHost) {
			h.files["dev/disk/by-label/config-2"] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../sr9")}
			h.addDevice("sr0", iso)
		}},
		"no link":              {"/dev/sr0", func(h *fakeHost) { h.addDevice("sr0", iso) }},
		"upper-case FAT label": {"/dev/vdb", func(h *fakeHost) { h.addDevice("vdb", raw("fat16-4k-sector.vfat.gz")) }},
		"lower-case FAT label": {"/dev/vdb", func(h *fakeHost) { h.addDevice("vdb", raw("nova.vfat.gz")) }},
		"FAT32 label":          {"/dev/vdb", func(h *fakeHost) { h.addDevice("vdb", raw("fat32.vfat.gz")) }},
		"upper-case ISO label": {"/dev/sr0", func(h *fakeHost) {
			h.addDevice("sr0", bytes.Replace(iso, []byte("config-2"), []byte("CONFIG-2"), 1))
		}},
		"label in the root directory only": {"/dev/vdb", func(h *fakeHost) {
			h.addDevice("vdb", bytes.Replace(raw("fat12.vfat.gz"), []byte("CONFIG-2"), []byte("NO NAME "), 1))
		}},
		"bare metal partition": {"/dev/nvme0n1p4", func(h *fakeHost) {
			h.addDevice("nvme0n1", append(make([]byte, 510), 0x55, 0xaa))
			h.addDevice("nvme0n1p1", relabeled("fat32.vfat.gz"))
			h.addDevice("nvme0n1p2", make([]byte, 1<<16))
			h.addDevice("nvme0n1p4", raw("partition-64m.iso.gz"))
		}},
		"slash in the name": {"/dev/cciss/c0d0p2", func(h *fakeHost) { h.addDevice("cciss/c0d0p2", iso) }},
		"unknown size": {"/dev/sr0", func(h *fakeHost) {
			h.addDevice("sr0", iso)
			h.fail("open sys/class/block/sr0/size", fs.ErrPermission)
		}},
		"past failures": {"/dev/vdb", func(h *fakeHost) {
			for _, name := range []string{"sr0", "sr1", "vdb"} {
				h.addDevice(name, iso)
			}
			h.fail("open mnt/config/openstack", fs.ErrPermission)
			h.fail("open dev/sr0", fs.ErrPermission)
			h.fail("read dev/sr1", errIO)
			h.addDevice("sr2", iso[:17*isoSector])
			h.addDevice("sr3", cutAtMetadata(iso))
		}},
		"only dated versions": {"/config-drive", func(h *fakeHost) {
			h.files["config-drive/openstack/2012-08-10/meta_data.json"] = &fstest.MapFile{}
		}},
	}
	for _, dir := range []string{"config-drive", "media/configdrive", "var/config", "var/lib/cloud/seed/config_drive"} {
		cases["mounted at "+dir] = testCase{"/" + dir, func(h *fakeHost) { h.addMount(dir) }}
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHost()
				c.setUp(h)
				start := time.Now()
				d, err := Find(t.Context(), h)
				if err != nil {
					t.Fatal(err)
				}
				if d.Path() != c.want || time.Since(start) != 0 {
					t.Errorf("found %s after %v, want %s at once", d.Path(), time.Since(start), c.want)
				}
				if entries, err := d.ReadDirContext(t.Context(), topDir); len(entries) == 0 {
					t.Errorf("no versions, error %v", err)
				}
				if err := d.Close(); err != nil || h.open != 0 {
					t.Errorf("Close() = %v, leaving %d devices open", err, h.open)
				}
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
		if want := []string{"dev/sr0", "dev/sda"}; !slices.Equal(h.opened, want) {
			t.Errorf("opened %q, want %q", h.opened, want)
		}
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
	if err := os.CopyFS(dir, h.files); err != nil {
		t.Fatal(err)
	}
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
		"nothing": {"no config drive", []error{ErrNoDrive}, func(*fakeHost) {}},
		"other labels": {"no config drive", []error{ErrNoDrive}, func(h *fakeHost) {
			h.addDevice("sr0", relabeled("nova.iso.gz"))
			h.addDevice("sr1", relabeled("nova.iso.gz")[:17*isoSector])
			h.addDevice("vda1", relabeled("fat12.vfat.gz"))
		}},
		"container": {"/dev lacks 1 of", []error{ErrNoDrive}, func(h *fakeHost) {
			h.addDevice("sr0", iso)
			delete(h.files, "dev/sr0")
		}},
		"no permission": {"/dev/sr0: permission denied (reading a device takes root", []error{fs.ErrPermission}, func(h *fakeHost) {
			h.addDevice("sr0", iso)
			h.fail("open dev/sr0", fs.ErrPermission)
		}},
		"no permission for many": {"/dev/vd7: permission denied; and 2 more", []error{fs.ErrPermission}, func(h *fakeHost) {
			for i := range 10 {
				h.addDevice(fmt.Sprint("vd", i), iso)
				h.fail(fmt.Sprint("open dev/vd", i), fs.ErrPermission)
			}
		}},
		"no permission to list": {"/sys/class/block", []error{fs.ErrPermission}, func(h *fakeHost) {
			h.fail("open "+sysBlock, fs.ErrPermission)
		}},
		"cut off": {"/dev/sr0: malformed", []error{ErrMalformed}, func(h *fakeHost) { h.addDevice("sr0", cutAtMetadata(iso)) }},
		"link to something else": {"by-label/config-2: malformed", []error{ErrMalformed}, func(h *fakeHost) {
			h.files["dev/disk/by-label/config-2"] = &fstest.MapFile{Data: make([]byte, 1<<16)}
		}},
		"every cause is kept": {"/dev/sr0: input/output error; /dev/vdb: malformed", []error{errIO, ErrMalformed}, func(h *fakeHost) {
			h.addDevice("sr0", iso)
			h.fail("read dev/sr0", errIO)
			h.addDevice("vdb", raw("fat12.vfat.gz")[:1024])
		}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost()
			c.setUp(h)
			_, err := Find(t.Context(), h)
			wantError(t, err, c.text, c.want...)
			if h.open != 0 {
				t.Errorf("%d devices left open", h.open)
			}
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
