package volumebackup

import (
	"context"
	"errors"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
	"github.com/cistern-storage/cistern/controller/backup/internal/kube"
	"github.com/cistern-storage/cistern/driver/blockstore"
	"github.com/cistern-storage/cistern/internal/reconcile"
)

// dispose deletes the data only if someone deleted this very backup and its policy says so.
func (c *Controller) dispose(ctx context.Context, backup *backupapi.VolumeBackup) error {
	if backup.Status.BackupID == "" {
		return nil
	}
	if swept, err := c.SweptAway(ctx, "volumebackups", backup); swept || err != nil {
		return err
	}
	deleteData := backup.Spec.DeletionPolicy == backupapi.DeletionPolicyDelete
	var from client.Reader = c
	if deleteData {
		from = c.Live
	}
	uses, err := kube.UsesOf(ctx, from, backup.Namespace)
	if err != nil {
		return err
	}
	// Even where the data stays, a restore needs the object, and a group its member's hold.
	if why := uses.Protect(backup); why != "" && (deleteData || uses.Read(backup) || backup.Spec.Hold && kube.IsMember(backup)) {
		return reconcile.Waiting("Protected", "%s", why)
	}
	if !deleteData {
		return nil
	}
	store, err := c.Stores.UseToDelete(ctx, backup, backup.Spec.RepositoryName)
	if store == nil {
		return err
	}
	groups, err := store.ListGroups(ctx)
	if err != nil && !errors.Is(err, blockstore.ErrDamaged) {
		return err
	}
	if kube.IsMember(backup) || slices.ContainsFunc(groups, func(g blockstore.Group) bool {
		return slices.ContainsFunc(g.Members, func(member blockstore.Ref) bool { return member.String() == backup.Status.BackupID })
	}) {
		c.Warn(backup, "DataKept", "the data stays, because a member of a group is deleted only with its group")
		return nil
	}
	return store.DeleteData(ctx, backup)
}
