package imds

import (
	"context"
	"fmt"
	"slices"
)

// AttestOptions choose a signed identity. An option that the cloud cannot
// honour is [ErrInvalid], since a verifier may depend on it.
type AttestOptions struct {
	// Audience is whom the token is for. GCP requires it.
	Audience string
	// Nonce is up to 32 letters and digits for Azure to sign.
	Nonce string
	// Format chooses among a cloud's formats. The default is the first that
	// [Attestation.Format] lists.
	Format string
	// ServiceAccount chooses, by its email address, the GCP service account that the
	// token is issued to. The default is the machine's default account.
	ServiceAccount string
}

// An Attestation is a machine's identity, signed by its cloud. It is not
// verified here: that is for the party that relies on it.
type Attestation struct {
	// Format is "signature", "pkcs7" or "rsa2048" on AWS, "pkcs7" on Azure and
	// "jwt" on GCP.
	Format string
	// Document holds the exact bytes that were signed, on AWS. Elsewhere the
	// Signature contains them.
	Document []byte
	// Signature is as the service wrote it: base64, or a compact JWT. Whoever
	// holds it can pose as the machine.
	Signature Secret
}

// Attest returns the machine's identity, signed by the cloud. It is byte-exact
// and never cached.
func (c *Client) Attest(ctx context.Context, opts *AttestOptions) (Attestation, error) {
	const op = "attest"
	o := orZero(opts)
	return runUncached(ctx, c, op, func(ctx context.Context) (Attestation, error) {
		if c.provider.Attest == nil {
			return Attestation{}, c.unsupported(op)
		}
		attest := func(ctx context.Context, conn *Conn) (Attestation, error) { return c.provider.Attest(ctx, conn, o) }
		a, err := typed[Attestation](c.do(ctx, c.newWaiter(ctx), call{
			op: op, arg: fmt.Sprintf("%q", o), class: c.classes.metadata, work: asWork(withNotFoundCheck(attest)),
		}))
		a.Document = slices.Clone(a.Document)
		return a, err
	})
}
