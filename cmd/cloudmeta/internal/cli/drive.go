package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/catalog"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/openstack"
)

// driveCloud is the cloud that the flags --config-drive and --source are for.
const driveCloud = imds.OpenStack

func (a *app) driveTitle() string { return catalog.Title(a.clouds.Provider(driveCloud)) }

var sourceNames = []string{string(openstack.SourceAuto), string(openstack.SourceDrive), string(openstack.SourceHTTP)}

// readDriveFlags checks --source and --config-drive. Asking for the drive also
// chooses the cloud, because any other cloud would silently ignore it.
func (a *app) readDriveFlags() error {
	source, err := choose("source", string(a.source), sourceNames)
	if err != nil {
		return err
	}
	a.source = openstack.Source(source)
	if a.configDrive == "" && a.source != openstack.SourceDrive {
		return nil
	}

	named := a.cloud
	if named == "" {
		named = imds.ParseCloud(os.Getenv("CLOUDMETA_PROVIDER"))
	}
	switch {
	case a.source == openstack.SourceHTTP:
		return failure.Usage("leave one of them out", "--source http would not read the --config-drive")
	case named == "none": // detection will report that metadata is disabled
	case named == "" || named == auto || named == driveCloud:
		a.cloud = driveCloud
	default:
		return failure.Usage(fmt.Sprintf("use --provider %s, or leave the drive out", driveCloud), "the provider is %q, but only %s has a config drive", named, a.driveTitle())
	}
	return nil
}

func (a *app) checkDrivePath() error {
	if a.configDrive == "" {
		return nil
	}
	if _, err := os.Stat(a.configDrive); errors.Is(err, fs.ErrNotExist) {
		return failure.Usage("name a directory, a device or an image", "--config-drive %q does not exist", a.configDrive)
	}
	return nil
}

// checkDrive fails if the user named a drive that cannot be read. The client by
// itself would turn to the service and say nothing.
func (a *app) checkDrive(ctx context.Context) error {
	if err := a.checkDrivePath(); err != nil || a.configDrive == "" || a.cloud != driveCloud {
		return err
	}
	c, err := catalog.Open(a.drive(), a.options())
	if err != nil {
		return err
	}
	defer c.Close()
	return a.readDrive(ctx, c)
}

// readDrive shows that a client's drive can be read, by reading the instance. Its
// error names the command's own read, since the user asked for no other.
func (a *app) readDrive(ctx context.Context, c *imds.Client) error {
	_, err := c.Instance(ctx)
	var e *imds.Error
	if !errors.As(err, &e) {
		return err
	}
	renamed := *e
	renamed.Op = strings.ReplaceAll(a.command, "-", "_")
	return &renamed
}
