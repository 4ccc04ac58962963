package configdrive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
)

// Open opens the config drive at path: a directory, a device, an image, or an
// image compressed with gzip, which may also be in base64 (the form that Ironic
// uses). Any volume label is accepted. ctx applies only to this call, not to
// later reads.
//
// If path does not exist, the error matches both [ErrNoDrive] and
// [fs.ErrNotExist]. If it may not be read, the error matches
// [fs.ErrPermission]. If it holds something else, the error matches
// [ErrMalformed].
func Open(ctx context.Context, path string) (*Drive, error) {
	d, err := open(ctx, path)
	if err != nil {
		return nil, &fs.PathError{Op: "open config drive", Path: path, Err: withoutPath(err)}
	}
	return d, nil
}

func open(ctx context.Context, path string) (*Drive, error) {
	if path == "" {
		return nil, noDriveError(fs.ErrNotExist) // filepath.Abs would give the working directory
	}
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	dev := device{name: abs}
	if err := waitForCapacity(ctx, dev); err != nil {
		return nil, err
	}
	return await(ctx, dev, func() (*Drive, error) {
		d, err := openLocal(ctx, path, dev)
		if isAbsent(err) {
			return nil, noDriveError(err)
		}
		return d, err
	}, (*Drive).closeDevice)
}

func openLocal(ctx context.Context, path string, dev device) (d *Drive, err error) {
	f, err := openReadOnly(dev.name)
	if err != nil {
		return nil, err
	}
	defer func() {
		if d == nil || d.closer == nil {
			f.Close()
		}
	}()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return newDrive(path, dev, newMount(localFS(dev.name)), nil), nil
	}

	img, err := imageOf(f, info)
	if err != nil {
		return nil, err
	}
	unpacked, packed, err := unpack(ctx, img)
	if err != nil {
		return nil, err
	}
	if packed {
		img = unpacked
	}
	t, _, err := openVolume(img)
	switch {
	case err != nil:
		return nil, err
	case packed:
		return newDrive(path, dev, t, nil), nil
	default:
		return newDrive(path, dev, t, f), nil
	}
}

// isAbsent reports whether err from the host says that nothing is there.
func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || isNotDirError(err) || isEmptyDevice(err)
}

func noDriveError(cause error) error {
	if isNotDirError(cause) {
		cause = fs.ErrNotExist
	}
	return fmt.Errorf("%w: %w", ErrNoDrive, withoutPath(cause))
}
