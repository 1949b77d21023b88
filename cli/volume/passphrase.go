package volume

import (
	"github.com/spf13/cobra"

	"github.com/cistern-storage/cistern/cli/internal/output"
	"github.com/cistern-storage/cistern/cli/internal/usage"
	"github.com/cistern-storage/cistern/driver/blockstore"
)

const seePassphraseList = "see passphrase list for what was done"

func passphraseCommand(s *settings) *cobra.Command {
	return usage.Group(&cobra.Command{
		Use:   "passphrase",
		Short: "Add, list and remove the passphrases that open the repository",
		Long: `Add, list and remove the passphrases that open the repository.

All of them unlock the same key. Removing one does not shut out someone who has
used it already: for that, revoke their access to the bucket and start a new
repository.`,
	}, addPassphraseCommand(s), listPassphrasesCommand(s), removePassphraseCommand(s))
}

func addPassphraseCommand(s *settings) *cobra.Command {
	source := passphraseSource{flag: "--new-passphrase-file", variable: "CISTERN_NEW_PASSPHRASE", prompt: "New passphrase", confirm: true}
	cmd := &cobra.Command{
		Use:   "add NAME",
		Short: "Add a passphrase, and list them all",
		Args:  usage.Arguments,
		RunE: s.listPassphrasesAfter(func(cmd *cobra.Command, repo *blockstore.Repository, args []string) error {
			passphrase, err := source.read(cmd)
			if err != nil {
				return err
			}
			return repo.AddPassphrase(cmd.Context(), args[0], passphrase)
		}),
	}
	cmd.Flags().StringVar(&source.file, "new-passphrase-file", "",
		"read the new passphrase from this `file` (default CISTERN_NEW_PASSPHRASE, else a prompt)")
	return cmd
}

func listPassphrasesCommand(s *settings) *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the names of the passphrases",
		Args:  usage.Arguments,
		RunE:  s.listPassphrasesAfter(func(*cobra.Command, *blockstore.Repository, []string) error { return nil }),
	}
}

func removePassphraseCommand(s *settings) *cobra.Command {
	return &cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a passphrase other than the one in use, and list the rest",
		Args:  usage.Arguments,
		RunE: s.listPassphrasesAfter(func(cmd *cobra.Command, repo *blockstore.Repository, args []string) error {
			return repo.RemovePassphrase(cmd.Context(), args[0])
		}),
	}
}

func (s *settings) listPassphrasesAfter(change func(*cobra.Command, *blockstore.Repository, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		repo, err := s.repository(cmd)
		if err != nil {
			return err
		}
		if err := change(cmd, repo, args); err != nil {
			return explain(cmd.Context(), err, seePassphraseList)
		}
		passphrases, err := repo.Passphrases(cmd.Context())
		if err != nil {
			return explain(cmd.Context(), err, seePassphraseList)
		}
		return output.Print(cmd.OutOrStdout(), s.format, passphrases, func(t *output.Text) {
			t.Row("NAME", "CREATED", "IN USE")
			for _, p := range passphrases {
				inUse := "no"
				if p.Current {
					inUse = "yes"
				}
				t.Row(p.Name, output.Time(p.Created), inUse)
			}
		})
	}
}
