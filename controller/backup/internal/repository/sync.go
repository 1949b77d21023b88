package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
	"github.com/cistern-storage/cistern/controller/backup/internal/kube"
	"github.com/cistern-storage/cistern/controller/backup/internal/run"
	"github.com/cistern-storage/cistern/controller/backup/internal/stores"
	"github.com/cistern-storage/cistern/driver/blockstore"
	"github.com/cistern-storage/cistern/internal/workorder"
)

// entry names a backup or a group in a store. A backup's name has a slash, and a group's has none.
type entry struct {
	name string
	// id is empty for an object that has not learnt it yet.
	id string
}

// shown is an object and what it stands for.
type shown struct {
	entry
	object run.Object
	// harmless means that deleting the object would neither delete data nor drop a hold.
	harmless bool
}

// sync makes the repository's objects agree with its bucket. It deletes no data.
// Only objects listed before the bucket is read can be found missing, and only
// those listed after it can account for a new backup.
func (c *Controller) sync(ctx context.Context, repository *backupapi.BackupRepository, location *stores.Location, store *stores.Store) error {
	before, err := c.objectsOf(ctx, repository)
	if err != nil {
		return err
	}
	groups, groupsErr := store.ListGroups(ctx)
	backups, backupsErr := store.List(ctx, "")
	if len(backups) == 0 && repository.Status.LastSyncTime != nil {
		// A store that was wiped or replaced looks the same, to a handle opened earlier.
		c.Stores.Forget(location)
		if _, err := c.Stores.Open(ctx, location); err != nil {
			return err
		}
	}
	for _, err := range []error{groupsErr, backupsErr} {
		if err != nil && !errors.Is(err, blockstore.ErrDamaged) {
			return fmt.Errorf("reading the store: %w", err)
		}
	}
	listed := listing{store: store, entries: entriesOf(backups, groups), allBackups: backupsErr == nil, allGroups: groupsErr == nil}
	if err := c.markMissing(ctx, before, listed); err != nil {
		return err
	}
	if err := c.showNew(ctx, repository, backups, groups); err != nil {
		return err
	}
	status := &repository.Status
	status.Backups, status.LastSyncTime = new(int64(len(backups))), new(metav1.Now())
	status.LastSyncRequest = repository.Annotations[backupapi.SyncAnnotation]
	return nil
}

func (c *Controller) objectsOf(ctx context.Context, repository *backupapi.BackupRepository) ([]shown, error) {
	var (
		backups backupapi.VolumeBackupList
		groups  backupapi.VolumeGroupBackupList
		objects []shown
	)
	namespace := client.InNamespace(repository.Namespace)
	if err := errors.Join(c.List(ctx, &backups, namespace), c.List(ctx, &groups, namespace)); err != nil {
		return nil, fmt.Errorf("listing backups: %w", err)
	}
	for i := range backups.Items {
		if b := &backups.Items[i]; b.Spec.RepositoryName == repository.Name {
			objects = append(objects, shown{entry{cmp.Or(b.Status.BackupID, b.Spec.Source.BackupID), b.Status.ManifestID}, b, retains(b.Spec.DeletionPolicy, b.Spec.Hold)})
		}
	}
	for i := range groups.Items {
		if g := &groups.Items[i]; g.Spec.RepositoryName == repository.Name {
			objects = append(objects, shown{entry{cmp.Or(g.Status.BackupID, g.Spec.BackupID), g.Status.RecordID}, g, retains(g.Spec.DeletionPolicy, g.Spec.Hold)})
		}
	}
	// A mover may commit after its run has been given up. That backup gets an object of its own.
	return slices.DeleteFunc(objects, func(s shown) bool { return s.object.RunStatus().Phase == backupapi.PhaseFailed }), nil
}

func retains(policy backupapi.DeletionPolicy, hold bool) bool {
	return policy == backupapi.DeletionPolicyRetain && !hold
}

func (c *Controller) showNew(ctx context.Context, repository *backupapi.BackupRepository, backups []blockstore.Backup, groups []blockstore.Group) error {
	objects, err := c.objectsOf(ctx, repository)
	if err != nil {
		return err
	}
	known := map[entry]bool{}
	for _, s := range objects {
		known[s.entry] = true
	}
	var found []client.Object
	// The name differs from the original's, which its owner may apply again.
	metaIfNew := func(e entry, stem string) (metav1.ObjectMeta, bool) {
		return metav1.ObjectMeta{
			Namespace: repository.Namespace, Name: kube.Name(stem, repository.Name, e.id), Labels: map[string]string{backupapi.FoundLabel: "true"},
		}, !known[e] && !known[entry{name: e.name}]
	}
	for _, group := range groups {
		if objectMeta, isNew := metaIfNew(entry{group.Name, group.ID}, cmp.Or(workorder.Describe(group.Labels, group.Time).Name, group.Name)); isNew {
			found = append(found, &backupapi.VolumeGroupBackup{ObjectMeta: objectMeta, Spec: backupapi.VolumeGroupBackupSpec{
				RepositoryName: repository.Name, BackupID: group.Name,
			}})
		}
		// A group creates its own members.
		for _, member := range group.Members {
			known[entry{name: member.String()}] = true
		}
	}
	for i := range backups {
		b := &backups[i]
		if objectMeta, isNew := metaIfNew(entry{b.String(), b.ID}, cmp.Or(workorder.Describe(b.Labels, b.Time).Name, b.String())); isNew {
			found = append(found, &backupapi.VolumeBackup{ObjectMeta: objectMeta, Spec: backupapi.VolumeBackupSpec{
				RepositoryName: repository.Name, Source: backupapi.BackupSource{BackupID: b.String()},
			}})
		}
	}
	return c.Ensure(ctx, found...)
}
