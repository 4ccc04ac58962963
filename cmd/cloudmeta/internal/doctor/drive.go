package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"time"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/catalog"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/openstack/configdrive"
)

const (
	detailNoDrive = "none found"
	causeNoDrive  = "Likely the instance was created without a drive, or this container cannot see it."
)

// checkDriveAndService checks the sources that --source allows, and that they
// describe the same instance.
func (x *exam) checkDriveAndService(ctx context.Context) (usageErr error) {
	var running sync.WaitGroup
	var fromDrive, fromService imds.Instance
	if x.SkipDrive {
		x.skip(nameDrive, "--source http")
	} else {
		x.drive = sync.OnceValues(func() (imds.Instance, error) { return x.readDrive(ctx) })
		running.Go(func() { fromDrive = x.checkDrive() })
	}
	if x.SkipService {
		x.skip("metadata service", "--source drive")
	} else {
		fromService, usageErr = x.checkService(ctx)
	}
	running.Wait()
	x.instanceID = cmp.Or(fromService.ID, fromDrive.ID)

	if fromDrive.ID != "" && fromService.ID != "" && !strings.EqualFold(fromDrive.ID, fromService.ID) {
		x.add(Check{Name: "sources", Status: Fail, Detail: "they describe different instances", finding: &Finding{
			Verdict:  "sources_differ",
			kind:     "malformed",
			Evidence: "the two meta_data.json documents have different UUIDs",
			Summary:  "The config drive and the service describe different instances.",
			Cause:    "Likely a proxy answers with its own identity, or the drive was copied from another machine.",
			Fix:      "Compare cloudmeta instance --source drive with --source http, and use the source that is right.",
		}}, 0)
	}
	return usageErr
}

// checkDrive returns the instance that the config drive describes, if it can be
// read. A missing or bad drive is a failure only if it is the only source.
func (x *exam) checkDrive() imds.Instance {
	start := time.Now()
	instance, err := x.drive()
	check := Check{Name: nameDrive, Status: OK}
	switch {
	case err == nil:
		check.Detail = "readable"
	case errors.Is(err, errDriveHasNoAddress) && x.SkipService:
		check.Status, check.Detail, check.finding = Fail, err.Error(), x.finding(verdictNoAddress, "the config drive lists no address")
	case errors.Is(err, errDriveHasNoAddress):
		check.Detail = err.Error()
	case x.SkipService:
		check.Status, check.Detail, check.finding = Fail, cause(err), driveUnreadable(err)
		check.finding.kind = failure.Of(err).Kind
	case !errors.Is(err, configdrive.ErrNoDrive):
		check.Status, check.Detail, check.finding = Warn, cause(err), driveUnreadable(err)
	case x.chosenEndpoint() != "":
		check.Detail = detailNoDrive + " (not sought with an endpoint)"
	default:
		check.Detail = detailNoDrive
	}
	x.add(check, time.Since(start))
	return instance
}

var errDriveHasNoAddress = errors.New("readable, but lists no address")

// readDrive makes every read that the drive serves, and returns the first failure.
func (x *exam) readDrive(ctx context.Context) (imds.Instance, error) {
	if x.CheckTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, x.CheckTimeout)
		defer cancel()
	}
	c, err := catalog.Open(x.Drive, x.Options)
	if err != nil {
		return imds.Instance{}, err
	}
	defer c.Close()
	instance, err := c.Instance(ctx)
	if err != nil {
		return instance, err
	}
	failed := func(check string, err error) error {
		return &imds.Error{Err: fmt.Errorf("%s: %w", check, errors.Unwrap(err))}
	}
	if _, err := readTags(ctx, c); err != nil {
		return instance, failed(nameTags, err)
	}
	if _, err := readUserData(ctx, c); err != nil {
		return instance, failed(nameUserData, err)
	}
	if _, err := readSSHKeys(ctx, c); err != nil {
		return instance, failed(nameSSHKeys, err)
	}
	switch _, err := c.Network(ctx); {
	case errors.Is(err, imds.ErrNotFound):
		return instance, errDriveHasNoAddress
	case err != nil:
		return instance, failed(nameAddresses, err)
	}
	return instance, nil
}

func (x *exam) driveHasAddresses() bool {
	if x.drive == nil {
		return false
	}
	_, err := x.drive()
	return err == nil
}

func driveUnreadable(err error) *Finding {
	f := &Finding{
		Verdict:  "drive_unreadable",
		Evidence: cause(err),
		Summary:  "The config drive cannot be read, so it cannot cover for the service.",
		Cause:    "Likely the drive is damaged, or its device does not answer.",
		Fix:      "Look for I/O errors in dmesg, or name a good copy with --config-drive.",
	}
	switch {
	case errors.Is(err, fs.ErrPermission):
		f.Cause = "This user may not read a device that could be the drive."
		f.Fix = "Run as root or in the device's group (cdrom or disk), or mount the drive and name it with --config-drive."
	case errors.Is(err, configdrive.ErrNoDrive):
		f.Cause = causeNoDrive
		f.Fix = "Name the drive with --config-drive, or leave out --source drive."
	}
	return f
}

// withoutService says whether the drive can take the place of a failing service.
func withoutService(drive Check, service Finding) Finding {
	f := Finding{
		Verdict:  "no_source",
		kind:     service.kind,
		Evidence: "the service fails, as below; config drive: " + drive.Detail,
		Summary:  "The metadata service is failing, and no config drive can be read in its place.",
	}
	switch {
	case drive.finding != nil:
		f.Cause, f.Fix = drive.finding.Cause, drive.finding.Fix
	case strings.HasPrefix(drive.Detail, detailNoDrive):
		f.Cause = causeNoDrive
		f.Fix = "Name the drive with --config-drive, or create instances with one:\n  openstack server create --use-config-drive ..."
	default:
		f.Verdict = "drive_only"
		f.Summary = "The metadata service is failing, but the config drive stands in for it."
		f.Cause = "Likely the service is down, or this network has none. The drive was written at launch, so its addresses and tags may be out of date."
		f.Fix = "Reads go on working, marked stale. Where there is never a service, use --source drive."
	}
	return f
}
