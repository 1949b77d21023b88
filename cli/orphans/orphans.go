// Package orphans is the command `cistern orphans`, which finds what a driver
// made and no object of the cluster owns.
package orphans

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cistern-storage/cistern/cli/internal/backend"
	"github.com/cistern-storage/cistern/cli/internal/cluster"
	"github.com/cistern-storage/cistern/cli/internal/output"
	"github.com/cistern-storage/cistern/cli/internal/usage"
	"github.com/cistern-storage/cistern/driver"
)

// Command returns `cistern orphans`.
func Command() *cobra.Command {
	var kube cluster.Flags
	var direct backend.Flags
	var format output.Format
	var toRevoke []string
	cmd := &cobra.Command{
		Use:   "orphans",
		Short: "List accounts and buckets that no object of this cluster owns",
		Long: `List the accounts and buckets in the driver's records that no BucketAccess or
Bucket of this cluster owns, such as the keys of a cluster that was lost. If
another cluster shares the driver's name and state bucket, its accounts are
listed too.

Only the accounts named with --revoke are revoked, and none is if any of them is
unknown or has an owner. Buckets are never deleted.

It needs the back end's flags as the driver has them, and the administrator's
keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.`,
		Example: `  cistern orphans --s3-endpoint https://minio.example.com:9000
  cistern orphans --s3-endpoint https://minio.example.com:9000 --revoke ba-0e3f5f0a-51a1-4f1f-8a53-55a2f1b0c9d2`,
		Args: usage.Arguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := kube.Connect()
			if err != nil {
				return err
			}
			d, err := direct.Open(cmd.Context())
			if err != nil {
				return err
			}
			found, err := takeStock(cmd.Context(), d, direct.Driver(), c)
			if err != nil {
				return err
			}
			if !cmd.Flags().Changed("revoke") {
				return output.Print(cmd.OutOrStdout(), format, found, found.describe)
			}
			revoked, err := found.revoke(cmd.Context(), d, toRevoke)
			if err != nil && len(revoked) == 0 {
				return err
			}
			return errors.Join(err, output.Print(cmd.OutOrStdout(), format, revoked, func(t *output.Text) {
				for _, id := range revoked {
					t.Linef("Revoked %s.", id)
				}
			}))
		},
	}
	cmd.Flags().StringSliceVar(&toRevoke, "revoke", nil, "revoke the account with this `id`; may be repeated")
	kube.Add(cmd)
	direct.Add(cmd)
	format.AddFlag(cmd)
	return cmd
}

// revoke checks every ID before it revokes any, and returns those that it did revoke.
func (s *stock) revoke(ctx context.Context, d *driver.Driver, ids []string) ([]string, error) {
	if len(ids) == 0 {
		return nil, errors.New("--revoke names no account, so nothing was revoked")
	}
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	for _, id := range ids {
		if owner, owned := s.owners[id]; owned {
			return nil, fmt.Errorf("account %s belongs to BucketAccess %s, so nothing was revoked: delete that access instead", id, owner)
		}
		if !slices.ContainsFunc(s.Accounts, func(a account) bool { return a.ID == id }) {
			return nil, fmt.Errorf("driver %s has no account %q, so nothing was revoked: run orphans without --revoke to list them", s.Driver, id)
		}
	}
	for i, id := range ids {
		if err := d.Revoke(ctx, id); err != nil {
			return ids[:i], fmt.Errorf("account %s may still work, and those after it were not tried: %w", id, err)
		}
	}
	return ids, nil
}

func (s *stock) describe(t *output.Text) {
	if len(s.Accounts)+len(s.Buckets) == 0 {
		t.Linef("Driver %s has %s, and the cluster at %s owns them all.", s.Driver, output.Count(s.Records, "record"), s.Cluster)
		return
	}
	t.Linef("No object of the cluster at %s owns these:", s.Cluster)
	t.Row("KIND", "ID", "MADE FOR", "DETAILS")
	for _, a := range s.Accounts {
		t.Row("account", a.ID, cmp.Or(path.Join(a.Namespace, a.Access), "-"), "reaches "+strings.Join(a.Buckets, ", "))
	}
	for _, b := range s.Buckets {
		details := "see cistern adopt"
		if !b.Exists {
			details = "gone from the back end"
		}
		t.Row("bucket", b.ID, cmp.Or(path.Join(b.Namespace, b.Claim), "-"), details)
	}
}
