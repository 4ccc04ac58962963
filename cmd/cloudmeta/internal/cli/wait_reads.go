package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/imds"
)

// waitNames are the values of wait --for. Each is the name of a command, and is
// ready when that command would succeed.
var waitNames = []string{"instance", "network", "credentials", "tags", "ssh-keys", "user-data", "attest", "events", "get", "detect"}

// waitReads holds what the flags of wait say to read.
type waitReads struct {
	names       []string
	credentials imds.CredentialsOptions
	audience    string
	path        string
}

// check puts the names in their usual spelling, and checks that the flags go together.
func (r *waitReads) check() (err error) {
	if len(r.names) == 0 {
		return failure.Usage(failure.Choose(waitNames...), "--for names nothing")
	}
	var names []string
	for _, name := range r.names {
		names = append(names, strings.ReplaceAll(name, "_", "-"))
	}
	if r.names, err = chooseEach("--for value", names, waitNames); err != nil {
		return err
	}
	switch {
	case slices.Contains(r.names, "get") != (r.path != ""):
		return failure.Usage("as in --for get --path PATH", "--for get and --path need each other")
	case r.audience != "" && !slices.Contains(r.names, "attest"):
		return failure.Usage("add attest to --for", "--audience is for waiting on attest")
	}
	return checkNotURL(r.path)
}

// read makes the read with this name once.
func (r *waitReads) read(ctx context.Context, c *imds.Client, name string) (_ imds.Freshness, err error) {
	switch name {
	case "instance":
		instance, err := c.Instance(ctx)
		return instance.Freshness, err
	case "network":
		network, err := c.Network(ctx)
		return network.Freshness, err
	case "credentials":
		credentials, err := c.Credentials(ctx, &r.credentials)
		return credentials.Freshness, err
	case "tags":
		tags, err := c.Tags(ctx)
		return tags.Freshness, err
	case "ssh-keys":
		_, err = c.SSHKeys(ctx)
	case "user-data":
		_, err = c.UserData(ctx)
	case "attest":
		_, err = c.Attest(ctx, &imds.AttestOptions{Audience: r.audience, ServiceAccount: r.credentials.ServiceAccount})
	case "events":
		_, err = c.Events(ctx, nil)
	case "get":
		_, err = getPath(ctx, c, r.path, false)
	case "detect": // There is a client, so the cloud is known.
	}
	return imds.Freshness{}, err
}
