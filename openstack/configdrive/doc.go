// Package configdrive finds and reads an OpenStack config drive.
//
// A [Drive] is an [io/fs.FS] over an ISO 9660 volume (Rock Ridge or Joliet
// names), a FAT12, FAT16 or FAT32 volume (long names), or a directory where
// one is mounted. Volumes are read straight from the device or image: nothing
// is mounted, no other program runs, and read permission is all it takes.
// Symbolic links within a volume are not followed.
//
// # Limits
//
// A file may be 16 MiB, a directory of a volume 2 MiB, and a compressed image
// 128 MiB once unpacked. Anything larger gives [ErrMalformed]. Memory use
// depends on the size of the file being read, not on that of the device. A
// compressed image is unpacked once, and its runs of zeros are not stored.
//
// # Damage
//
// Reading a part of a volume that is cut off or inconsistent gives
// [ErrMalformed], and the intact parts stay readable. A name that cannot be
// found in a damaged directory gives ErrMalformed too, never
// [io/fs.ErrNotExist]. Neither format has checksums over its files, so changed
// bytes within a file, or a change that leaves a directory consistent, go
// unnoticed unless the image is compressed. Errors never quote the drive's
// contents, which include secrets.
//
// # Blocked devices
//
// A read from a device cannot be interrupted. When the context ends first, the
// call returns and leaves a goroutine behind until the device answers. Once a
// device has four such goroutines, further calls wait for one to finish instead
// of starting another.
package configdrive
