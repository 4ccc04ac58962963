#!/bin/sh
# Makes the awkward.* images, plain.iso.gz and link.iso.gz in the current directory.
set -eu
export LC_ALL=C.UTF-8
out=$PWD
tmp=$(mktemp -d)
trap 'rm -r "$tmp"' EXIT
mkdir -p "$tmp/tree/openstack/latest" "$tmp/tree/many"
cd "$tmp/tree"

echo '{"uuid":"0b5e7c1a-3f42-4d6e-9a10-000000000001"}' >openstack/latest/meta_data.json
genisoimage -quiet -V config-2 -l -o "$tmp/plain.iso" .
ln -s meta_data.json openstack/latest/link
genisoimage -quiet -V config-2 -r -o "$tmp/link.iso" .
rm openstack/latest/link

seq 2000 >openstack/latest/user_data
: >empty
echo long >"$(printf 'long%.0s' $(seq 60))"
echo accents >'Zoné 東京.txt'
echo one piece >thirteen.char
for i in $(seq 40); do echo "$i" >"many/file-number-$i"; done
find . -type f -printf '%P\0' | sort -z | xargs -0 sha256sum >"$out/awkward.sha256"
find . -exec touch -d 2024-02-29T12:34:56Z {} +

TZ=Asia/Kolkata genisoimage -quiet -V config-2 -input-charset utf-8 -J -r -o "$tmp/awkward.iso" .
mkfs.vfat -C -F 12 -s 1 -n config-2 "$tmp/awkward.vfat" 256 >/dev/null
# A hole at the start of the volume fragments the first file that is copied.
head -c 1024 /dev/zero >"$tmp/filler"
mcopy -i "$tmp/awkward.vfat" "$tmp/filler" ::hole
mmd -i "$tmp/awkward.vfat" ::openstack ::openstack/latest
mdel -i "$tmp/awkward.vfat" ::hole
TZ=UTC mcopy -m -i "$tmp/awkward.vfat" openstack/latest/user_data openstack/latest/meta_data.json ::openstack/latest
TZ=UTC mcopy -m -s -i "$tmp/awkward.vfat" empty long* Zon* thirteen.char many ::

for image in plain.iso link.iso awkward.iso awkward.vfat; do
	gzip -9n <"$tmp/$image" >"$out/$image.gz"
done
