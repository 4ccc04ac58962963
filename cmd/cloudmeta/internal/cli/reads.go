package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/catalog"
	"github.com/cloudmeta/cloudmeta/cmd/cloudmeta/internal/term"
	"github.com/cloudmeta/cloudmeta/imds"
	"github.com/cloudmeta/cloudmeta/openstack"
)

func (a *app) sshKeysCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "ssh-keys",
		Short:   "Print the machine's public SSH keys",
		Long:    "Print the machine's public SSH keys, as lines for an authorized_keys file.",
		Example: `  cloudmeta ssh-keys | ssh-keygen -l -f -`,
		RunE: a.runWithClient(commandSpec{}, func(ctx context.Context, c *imds.Client, _ []string) error {
			keys, err := c.SSHKeys(ctx)
			if err != nil {
				return err
			}
			if a.wantsJSON() {
				a.printJSON(map[string][]string{"ssh_keys": append([]string{}, keys...)})
				return nil
			}
			for _, key := range keys {
				a.stdout.printf("%s\n", term.Escape(key))
			}
			return nil
		}),
	}
}

func (a *app) userDataCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "user-data",
		Short: "Write the data given to the machine at launch",
		Long: `Write the exact bytes given to the machine at launch, whatever the output
format. They may be compressed. With no user data, exit 3.`,
		Example: `  cloudmeta user-data | gzip -dcf`,
		RunE: a.runWithClient(commandSpec{}, func(ctx context.Context, c *imds.Client, _ []string) error {
			data, err := c.UserData(ctx)
			if err == nil {
				a.printBytes(data)
			}
			return err
		}),
	}
}

func (a *app) detectCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "detect",
		Short: "Print which cloud this is",
		Long: term.Wrap("Print "+catalog.Or(a.clouds.Names())+". If no cloud is found within 2 s, exit 8. "+
			"If the firmware or a setting names the cloud, the service is not asked, so success does not show that it is up.", 0),
		Example: `  cloud=$(cloudmeta detect) || echo "not on a cloud"`,
		RunE: a.runWithClient(commandSpec{}, func(ctx context.Context, c *imds.Client, _ []string) error {
			if a.source == openstack.SourceDrive {
				// The flag chose the cloud, which is right only if there is a drive.
				if err := a.readDrive(ctx, c); err != nil {
					return err
				}
			}
			if a.wantsJSON() {
				a.printJSON(map[string]imds.Cloud{"cloud": c.Cloud()})
			} else {
				a.stdout.printf("%s\n", c.Cloud())
			}
			return nil
		}),
	}
}
