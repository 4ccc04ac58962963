package doctor

import (
	"context"
	"errors"
	"sync"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
)

// An optionalRead is a read of something that a healthy machine need not have. It
// returns a few words about the value that give none of it away.
type optionalRead func(context.Context, *imds.Client) (detail string, _ error)

func readTags(ctx context.Context, c *imds.Client) (string, error) {
	tags, err := c.Tags(ctx)
	if imds.ErrorKind(err) == "not_found" {
		return "hidden by the machine's settings", nil
	}
	return term.Count(len(tags.Values), "tag"), err
}

func readUserData(ctx context.Context, c *imds.Client) (string, error) {
	data, err := c.UserData(ctx)
	if imds.ErrorKind(err) == "not_found" {
		return "none", nil
	}
	return term.Count(len(data), "byte"), err
}

func readSSHKeys(ctx context.Context, c *imds.Client) (string, error) {
	keys, err := c.SSHKeys(ctx)
	return term.Count(len(keys), "key"), err
}

func (x *exam) readAttestation(ctx context.Context, c *imds.Client) (string, error) {
	options := imds.AttestOptions{ServiceAccount: x.Credentials.ServiceAccount}
	_, err := c.Attest(ctx, &options)
	if errors.Is(err, imds.ErrInvalid) { // Some clouds sign only for an audience.
		options.Audience = "https://doctor.invalid"
		_, err = c.Attest(ctx, &options)
	}
	switch {
	case errors.Is(err, imds.ErrInvalid):
		return "", errors.ErrUnsupported
	case errors.Is(err, imds.ErrNoIdentity):
		return "none, without an identity", nil
	}
	return "signed", err
}

// otherReads returns the optional reads that the provider has, by their checks' names.
func (x *exam) otherReads() map[string]optionalRead {
	p, reads := x.provider, make(map[string]optionalRead)
	if p.Tags != nil {
		reads[nameTags] = readTags
	}
	if p.UserData != nil {
		reads[nameUserData] = readUserData
	}
	if p.SSHKeys != nil {
		reads[nameSSHKeys] = readSSHKeys
	}
	if p.Attest != nil {
		reads[nameAttestation] = x.readAttestation
	}
	return reads
}

// checkOtherReads follows the check of the identity. On some clouds these reads can
// then use its document, and a service that is down is spared their requests.
func (x *exam) checkOtherReads(ctx context.Context) {
	var running sync.WaitGroup
	for name, read := range x.otherReads() {
		running.Go(func() {
			t := x.begin(ctx, name)
			if detail, err := read(t.ctx, x.client); err != nil {
				x.fail(t, err)
			} else {
				x.pass(t, detail, nil)
			}
		})
	}
	running.Wait()
}
