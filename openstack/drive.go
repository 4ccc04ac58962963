package openstack

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/imds/kit"
	"github.com/cloudmeta/cloudmeta/openstack/configdrive"
)

// A drive says where the config drive is. It is opened for each question and
// closed again, so that the platform stays free to withdraw it.
type drive struct {
	path string // "" to search the machine
}

func (d *drive) open(ctx context.Context, conn *imds.Conn) (reader, error) {
	return d.openChecked(ctx, conn, imds.ErrNotFound)
}

// openAsFallback is for when the service is used too. A drive with no address is then
// no final answer, since the service may have one.
func (d *drive) openAsFallback(ctx context.Context, conn *imds.Conn) (reader, error) {
	return d.openChecked(ctx, conn, imds.ErrUnavailable)
}

func (d *drive) openChecked(ctx context.Context, conn *imds.Conn, noAddress error) (*driveReader, error) {
	r, err := d.load(ctx, conn)
	if err != nil {
		return nil, err
	}
	r.noAddressKind = noAddress
	err = requireSameInstance(ctx, conn, r.identity(), func(context.Context, *imds.Conn) identity { return r.identity() })
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (d *drive) get(ctx context.Context, conn *imds.Conn, name string) ([]byte, error) {
	if name = strings.TrimPrefix(name, "/"); !fs.ValidPath(name) {
		return nil, fmt.Errorf("%w: %q does not name a file on the drive", imds.ErrInvalid, "/"+name)
	}
	r, err := d.openChecked(ctx, conn, imds.ErrNotFound)
	if err != nil {
		return nil, err
	}
	defer r.close()
	return r.readFile(ctx, name)
}

// getUnchanging is get for the files that stay the same for an instance's life. The
// others, such as meta_data.json with its devices, go out of date on the drive.
func (d *drive) getUnchanging(ctx context.Context, conn *imds.Conn, name string) ([]byte, error) {
	dir, file := path.Split(name)
	if !strings.HasPrefix(dir, "/openstack/") || dir != "/openstack"+contentDir && file != "user_data" && file != "vendor_data.json" {
		return nil, fmt.Errorf("%w: the drive's copy may be out of date", errors.ErrUnsupported)
	}
	return d.get(ctx, conn, name)
}

// load opens the drive and reads the one file that it must have.
func (d *drive) load(ctx context.Context, conn *imds.Conn) (*driveReader, error) {
	var files *configdrive.Drive
	err := fmt.Errorf("%w: none is sought when an endpoint is set", configdrive.ErrNoDrive)
	if host, search := conn.Host(); d.path != "" {
		files, err = configdrive.Open(ctx, d.path)
	} else if search {
		files, err = configdrive.Find(ctx, host)
	}
	if err != nil {
		return nil, driveError(err)
	}

	r := &driveReader{files: files, dir: "openstack/latest/"}
	r.meta, err = readJSON(ctx, r, r.dir+"meta_data.json", parseMetaData)
	if errors.Is(err, imds.ErrNotFound) {
		if r.dir, err = r.newestVersion(ctx); err == nil {
			r.meta, err = readJSON(ctx, r, r.dir+"meta_data.json", parseMetaData)
		}
	}
	if errors.Is(err, imds.ErrNotFound) {
		err = fmt.Errorf("%w: config drive %s has no openstack/latest/meta_data.json", imds.ErrMalformed, files.Path())
	}
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

// driveError gives a kind to a failure to read the drive.
func driveError(err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return &imds.Error{
			Err:  fmt.Errorf("%w: %w", imds.ErrDenied, err),
			Hint: "reading the config drive takes root, or the device's group (cdrom or disk); or mount it, and name the directory",
		}
	case errors.Is(err, configdrive.ErrMalformed):
		return fmt.Errorf("%w: %w", imds.ErrMalformed, err)
	}
	return fmt.Errorf("%w: %w", imds.ErrUnavailable, err)
}

type driveReader struct {
	files         *configdrive.Drive
	dir           string // the version in use, with a final slash
	meta          metaData
	noAddressKind error
}

func (r *driveReader) identity() identity { return identity{"config drive", r.meta.UUID} }
func (r *driveReader) metaData() metaData { return r.meta }
func (r *driveReader) close()             { _ = r.files.Close() }

func (r *driveReader) noAddress() error {
	return fmt.Errorf("%w: the config drive lists no address", r.noAddressKind)
}

func (r *driveReader) newestVersion(ctx context.Context) (dir string, _ error) {
	entries, err := r.files.ReadDirContext(ctx, "openstack")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", driveError(err)
	}
	for _, entry := range entries {
		if _, err := time.Parse(time.DateOnly, entry.Name()); err == nil {
			dir = max(dir, "openstack/"+entry.Name()+"/")
		}
	}
	if dir == "" {
		return "", imds.ErrNotFound
	}
	return dir, nil
}

func (r *driveReader) readFile(ctx context.Context, name string) ([]byte, error) {
	data, err := r.files.ReadFileContext(ctx, name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w: the config drive has no %q", imds.ErrNotFound, name)
	case err != nil:
		return nil, driveError(err)
	}
	return data, nil
}

func readJSON[T any](ctx context.Context, r *driveReader, name string, parse func(*imds.Response) (T, error)) (value T, err error) {
	data, err := r.readFile(ctx, name)
	if err != nil {
		return value, err
	}
	if value, err = parse(&imds.Response{Body: fromUTF16(data)}); err != nil {
		err = fmt.Errorf("config drive %s: %s: %w", r.files.Path(), name, err)
	}
	return value, err
}

// fromUTF16 recodes a file with a UTF-16 byte-order mark, as PowerShell writes
// them. Any other is returned as it is.
func fromUTF16(data []byte) []byte {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte{0xFF, 0xFE}):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xFE, 0xFF}):
		order = binary.BigEndian
	default:
		return data
	}
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return []byte(string(utf16.Decode(units)))
}

func (r *driveReader) networkData(ctx context.Context) (networkData, error) {
	return kit.Optional(readJSON(ctx, r, r.dir+"network_data.json", parseNetworkData))
}

// ec2 returns "" if the drive has no EC2 tree, as many do not.
func (r *driveReader) ec2(ctx context.Context, key string) (string, error) {
	return kit.Optional(readJSON(ctx, r, "ec2/latest/meta-data.json", func(r *imds.Response) (string, error) {
		var tree map[string]any
		err := r.JSON(&tree)
		value, _ := tree[key].(string)
		return value, err
	}))
}

func (r *driveReader) userData(ctx context.Context) ([]byte, error) {
	return r.readFile(ctx, r.dir+"user_data")
}

func (r *driveReader) content(ctx context.Context, name string) ([]byte, error) {
	data, err := r.readFile(ctx, "openstack"+name)
	return fromUTF16(data), err
}
