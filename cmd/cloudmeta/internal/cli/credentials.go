package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/failure"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
)

func addCredentialFlags(cmd *cobra.Command, o *imds.CredentialsOptions) {
	flags := cmd.Flags()
	flags.StringArrayVar(&o.Scopes, "scope", nil, "Azure, GCP: the `scope` of the token; GCP takes several")
	flags.StringVar(&o.ClientID, "client-id", "", "Azure: choose the identity by its client `ID`")
	flags.StringVar(&o.ObjectID, "object-id", "", "Azure: choose the identity by its object `ID`")
	flags.StringVar(&o.ResourceID, "resource-id", "", "Azure: choose the identity by its resource `ID`")
	flags.StringVar(&o.ServiceAccount, "service-account", "", "GCP: choose the account by its `email`")
}

func (a *app) credentialsCommand() *cobra.Command {
	var options imds.CredentialsOptions
	var reveal bool
	cmd := &cobra.Command{
		Use:   "credentials",
		Short: "Print the machine's role or identity, and its expiry",
		Long: `Fetch the credentials of the machine's role, managed identity or service
account, and print whose they are and when they expire. Secrets are printed only
with --reveal, or with -o credential-process, which is for AWS profiles.

In a container or a serverless app, --workload gives the identity that the
platform has given it, and never the machine's.`,
		Example: `  cloudmeta credentials
  cloudmeta credentials --workload
  cloudmeta credentials --scope https://vault.azure.net --reveal -o json

  # in ~/.aws/config
  credential_process = cloudmeta credentials -o credential-process`,
		RunE: a.runWithClient(commandSpec{format: formatCredentialProcess}, func(ctx context.Context, c *imds.Client, _ []string) error {
			if a.output == formatCredentialProcess && c.Cloud() != imds.AWS {
				return &failure.Failure{
					Kind: "unsupported", Message: fmt.Sprintf("-o credential-process is for AWS, and this is %s", c.Cloud()),
					Hint: "use --reveal -o json",
				}
			}
			a.noteOverlookedWorkload(c)
			creds, err := c.Credentials(ctx, &options)
			if err != nil {
				return err
			}
			if a.output == formatCredentialProcess {
				a.printCredentialProcess(creds)
			} else {
				a.printCredentials(creds, reveal)
			}
			a.noteStale(creds.Freshness)
			return nil
		}),
	}
	addCredentialFlags(cmd, &options)
	cmd.Flags().BoolVar(&reveal, "reveal", false, "print the secrets too")
	return cmd
}

func (a *app) noteOverlookedWorkload(c *imds.Client) {
	if w := c.Health().Workload; w.Overlooked {
		a.notef("using the machine's identity, though %s is set (%s); pass --workload for the workload's, or set CLOUDMETA_CREDENTIALS=machine", w.Variable, w.Platform)
	}
}

func (a *app) printCredentials(c imds.Credentials, reveal bool) {
	secret := func(s imds.Secret) string {
		switch {
		case reveal:
			return s.Reveal()
		case a.wantsJSON() || s.Reveal() == "":
			return "" // a placeholder in JSON could be taken for the secret
		}
		return "(hidden; --reveal shows it)"
	}
	fields := []field{
		{"identity", c.Identity}, {"platform", c.Platform}, {"access_key_id", c.AccessKeyID}, {"secret_access_key", secret(c.SecretAccessKey)},
		{"session_token", secret(c.SessionToken)}, {"access_token", secret(c.AccessToken)},
	}
	if a.wantsJSON() {
		a.printJSON(fieldsToJSON(append(fields, field{"expires", formatTime(c.Expires)}, field{"stale", c.Stale})))
		return
	}
	var rows [][]string
	for _, f := range slices.DeleteFunc(fields, func(f field) bool { return f.value == "" }) {
		rows = append(rows, []string{f.name, fmt.Sprint(f.value)})
	}
	a.printTable(append(rows, []string{"expires", fmt.Sprintf("%s (%s)", formatTime(c.Expires), term.Relative(c.Expires))}))
}

// expiredKeysGrace is how long an SDK may use expired keys before it asks again.
const expiredKeysGrace = 15 * time.Minute

func (a *app) printCredentialProcess(c imds.Credentials) {
	// AWS goes on accepting expired keys during its own outages, but its SDKs refuse
	// expired keys from a credential_process.
	if time.Until(c.Expires) <= 0 {
		a.notef("the keys expired %s; they are passed on as good for %s", term.Relative(c.Expires), term.Duration(expiredKeysGrace))
		c.Expires = time.Now().Add(expiredKeysGrace)
	}
	a.printJSONLine(struct {
		Version         int
		AccessKeyID     string `json:"AccessKeyId"`
		SecretAccessKey string
		SessionToken    string
		Expiration      timestamp
	}{1, c.AccessKeyID, c.SecretAccessKey.Reveal(), c.SessionToken.Reveal(), formatTime(c.Expires)})
}

func (a *app) attestCommand() *cobra.Command {
	var options imds.AttestOptions
	var document bool
	cmd := &cobra.Command{
		Use:   "attest",
		Short: "Print the machine's identity, signed by the cloud",
		Long: `Print the cloud's signature over the machine's identity: base64 on AWS and
Azure, a JWT on GCP. It is not verified here. Treat it as a secret, since
whoever holds it can pose as the machine.`,
		Example: `  cloudmeta attest --audience https://vault.example.com   # GCP
  cloudmeta attest --nonce 1234567890                     # Azure
  cloudmeta attest --format rsa2048 -o json               # AWS`,
		RunE: a.runWithClient(commandSpec{}, func(ctx context.Context, c *imds.Client, _ []string) error {
			signed, err := c.Attest(ctx, &options)
			switch {
			case err != nil:
				return err
			case document && len(signed.Document) == 0:
				return &failure.Failure{Kind: "unsupported", Message: fmt.Sprintf("on %s the signature contains the document", c.Cloud()), Hint: "leave out --document"}
			case a.wantsJSON():
				a.printJSON(fieldsToJSON([]field{{"format", signed.Format}, {"document", string(signed.Document)}, {"signature", signed.Signature.Reveal()}}))
			case document:
				a.printBytes(signed.Document)
			default:
				a.stdout.printf("%s\n", term.EscapeLines(strings.TrimSpace(signed.Signature.Reveal())))
			}
			return nil
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Audience, "audience", "", "GCP, required: the `URI` of whom the token is for")
	flags.StringVar(&options.ServiceAccount, "service-account", "", "GCP: choose the account by its `email`")
	flags.StringVar(&options.Nonce, "nonce", "", "Azure: `text` to sign, up to 32 letters and digits")
	flags.StringVar(&options.Format, "format", "", "AWS: the `kind`: signature (default), pkcs7 or rsa2048")
	flags.BoolVar(&document, "document", false, "AWS: write the bytes that were signed instead")
	completeFlag(cmd, "format", "signature", "pkcs7", "rsa2048")
	return cmd
}
