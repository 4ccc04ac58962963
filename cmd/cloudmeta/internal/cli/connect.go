package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/cloudmeta/cloudmeta"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/openstack"
)

// forever stands in for no limit, where zero would be the library's default.
const forever = 365 * 24 * time.Hour

// options returns the client's options, as the flags have them.
func (a *app) options() imds.Options {
	o := imds.Options{Endpoint: a.endpoint, Transport: a.sys.Transport, Host: a.sys.Host, Timeout: forever}
	if a.verbose {
		o.Trace = &imds.Trace{Attempt: a.logAttempt}
	}
	return o
}

func (a *app) logAttempt(_ context.Context, at imds.Attempt) {
	status, why := fmt.Sprint(at.Status), ""
	switch {
	case at.Status == 0 && errors.Is(at.Err, context.Canceled):
		status, why = "---", " (given up with no answer)"
	case at.Status == 0:
		status, why = "---", " ("+failure.Cause(at.Err)+")"
	case at.Status/100 == 2 && at.Err != nil:
		why = " (" + failure.Cause(at.Err) + ")"
	}
	a.stderr.printf("%s %s %s %s%s\n", at.Method, term.Escape(at.Path), status, term.Duration(at.Duration), term.Escape(why))
}

// providers returns the candidates, with OpenStack's reading from source.
func (a *app) providers(source openstack.Source) []imds.Provider {
	providers := cloudmeta.Providers()
	providers[indexOf(providers, imds.OpenStack)] = openstack.Provider(&openstack.Options{ConfigDrive: a.configDrive, Source: source})
	return providers
}

func indexOf(providers []imds.Provider, cloud imds.Cloud) int {
	return slices.IndexFunc(providers, func(p imds.Provider) bool { return p.Cloud == cloud })
}

// open returns a client for a cloud that is known.
func (a *app) open(cloud imds.Cloud, source openstack.Source, o imds.Options) (*imds.Client, error) {
	providers := a.providers(source)
	p := providers[indexOf(providers, cloud)]
	if errors.Is(p.Err, imds.ErrDisabled) {
		return nil, p.Err
	}
	return imds.New(p, &o)
}

// find returns a client for the cloud that was named, or else is detected.
func (a *app) find(ctx context.Context, source openstack.Source, o imds.Options) (*imds.Client, error) {
	if a.cloud != "" {
		return a.open(a.cloud, source, o)
	}
	return imds.Detect(ctx, a.providers(source), &o)
}

// connect returns the client that the flags describe.
func (a *app) connect(ctx context.Context, o imds.Options) (*imds.Client, error) {
	if err := a.checkDrive(ctx); err != nil {
		return nil, err
	}
	return a.find(ctx, openstack.Source(a.source), o)
}

// connectToService is connect for a command that is about the service itself,
// and so must not let the config drive answer for it.
func (a *app) connectToService(ctx context.Context, o imds.Options) (*imds.Client, error) {
	if a.source == string(openstack.SourceDrive) {
		return nil, failure.Usage("leave out --source drive", "this command tests the service, not the config drive")
	}
	if err := a.checkDrivePath(); err != nil {
		return nil, err
	}
	return a.find(ctx, openstack.SourceHTTP, o)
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

// checkDrive reads a drive that the user named, because the client would let the
// service cover for it.
func (a *app) checkDrive(ctx context.Context) error {
	if err := a.checkDrivePath(); err != nil || a.configDrive == "" || a.cloud != imds.OpenStack {
		return err
	}
	c, err := a.open(imds.OpenStack, openstack.SourceDrive, a.options())
	if err != nil {
		return err
	}
	defer c.Close()
	_, err = c.Instance(ctx)
	return err
}
