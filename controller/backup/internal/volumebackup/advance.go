package volumebackup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
	"github.com/cistern-storage/cistern/controller/backup/internal/kube"
	"github.com/cistern-storage/cistern/controller/backup/internal/metrics"
	"github.com/cistern-storage/cistern/controller/backup/internal/movers"
	"github.com/cistern-storage/cistern/controller/backup/internal/run"
	"github.com/cistern-storage/cistern/controller/backup/internal/stores"
	"github.com/cistern-storage/cistern/driver/blockstore"
	"github.com/cistern-storage/cistern/internal/reconcile"
	"github.com/cistern-storage/cistern/internal/workorder"
)

func (c *Controller) advance(ctx context.Context, p *pass) error {
	backup := p.Object
	if id := backup.Spec.Source.BackupID; id != "" {
		err := c.describe(ctx, backup, id)
		if errors.Is(err, blockstore.ErrNotFound) {
			return reconcile.Waiting("BackupNotFound", "the repository holds no backup %s", id).After(time.Minute)
		}
		return err
	}
	if backup.Status.Timeline.Started == nil {
		if err := c.start(ctx, p); err != nil {
			return err
		}
	}
	if err := c.Stores.CheckExists(ctx, backup.Namespace, backup.Spec.RepositoryName); err != nil {
		return err
	}
	if backup.Status.Timeline.SnapshotReady == nil {
		if err := c.snapshot(ctx, p); err != nil {
			return err
		}
	}
	if backup.Status.Timeline.Admitted == nil {
		if err := c.awaitTurn(ctx, backup); err != nil {
			return err
		}
	}
	work := movers.Work{Owner: ownerOf(backup), Clone: new(sourceOf(backup)), Order: func(ctx context.Context) (workorder.Order, error) {
		return c.order(ctx, backup)
	}}
	if _, err := c.Movers.Run(ctx, work, backup.RunStatus()); err != nil {
		return err
	}
	// Success is what the repository shows, not what the mover says.
	if err := c.describe(ctx, backup, backup.Status.BackupID); errors.Is(err, blockstore.ErrNotFound) {
		return reconcile.Stalled("BackupNotFound", "the mover finished, but the repository holds no backup %s", backup.Status.BackupID)
	} else if err != nil {
		return err
	}
	metrics.Transferred(backup.Status.BytesRead, backup.Status.BytesStored)
	return nil
}

func (c *Controller) start(ctx context.Context, p *pass) error {
	backup := p.Object
	backup.Status.Volume.ClaimName = backup.Spec.Source.PersistentVolumeClaimName
	volume, err := c.Snapshots.Check(ctx, sourceOf(backup))
	if err != nil {
		return err
	}
	if err := c.Stores.UseToWrite(ctx, backup.Namespace, backup.Spec.RepositoryName); err != nil {
		return err
	}
	if volume.Claim != nil {
		// The claim may be deleted as soon as its snapshot is taken.
		c.identify(backup, volume.Info(), string(volume.Claim.UID))
	}
	return run.Start(ctx, p, backupapi.PhaseSnapshotting)
}

// identify names the backup in the repository. An object's name can be used again, so its UID takes part.
func (c *Controller) identify(backup *backupapi.VolumeBackup, info backupapi.VolumeInfo, identity string) {
	info.ClusterID = c.ID
	backup.Status.Volume = info
	backup.Status.BackupID = c.VolumeName(backup.Namespace, info.ClaimName, identity) + "/" + kube.Name(backup.Name, string(backup.UID))
}

func (c *Controller) snapshot(ctx context.Context, p *pass) error {
	backup := p.Object
	snapshot, err := c.Snapshots.Take(ctx, sourceOf(backup))
	if err != nil {
		return err
	}
	info, identity, err := c.Snapshots.Origin(ctx, snapshot)
	if err != nil {
		return err
	}
	// A snapshot is taken by the claim's name, and that claim may have been made again since the start.
	if backup.Status.BackupID == "" || info.ClaimUID != "" {
		c.identify(backup, info, identity)
	}
	backup.Status.Phase, backup.Status.SnapshotTime = backupapi.PhaseQueued, &snapshot.Time
	run.Mark(&backup.Status.Timeline.SnapshotReady)
	return p.SaveStatus(ctx)
}

// awaitTurn keeps a volume's backups in the order of their snapshots, so that each
// stores only what changed since the one before.
func (c *Controller) awaitTurn(ctx context.Context, backup *backupapi.VolumeBackup) error {
	var others backupapi.VolumeBackupList
	if err := c.List(ctx, &others, inHistory(backup)...); err != nil {
		return fmt.Errorf("listing the volume's other backups: %w", err)
	}
	slices.SortFunc(others.Items, func(a, b backupapi.VolumeBackup) int { return cmp.Compare(a.Name, b.Name) })
	for i := range others.Items {
		if other := &others.Items[i]; other.UID != backup.UID && goesFirst(other, backup) {
			return reconcile.Waiting("Queued", "waiting for VolumeBackup %q of the same volume", other.Name)
		}
	}
	return nil
}

func goesFirst(other, backup *backupapi.VolumeBackup) bool {
	theirs, ours := &other.Status, &backup.Status
	switch {
	case theirs.Settled() || other.DeletionTimestamp != nil || theirs.Timeline.Started == nil:
		return false
	case theirs.Timeline.Admitted != nil:
		return true
	case theirs.SnapshotTime == nil:
		return theirs.Timeline.Started.Before(ours.Timeline.Started)
	default:
		return cmp.Or(theirs.SnapshotTime.Compare(ours.SnapshotTime.Time), theirs.Timeline.Started.Compare(ours.Timeline.Started.Time)) < 0
	}
}

func (c *Controller) order(ctx context.Context, backup *backupapi.VolumeBackup) (workorder.Order, error) {
	location, _, err := c.Stores.Use(ctx, backup.Namespace, backup.Spec.RepositoryName)
	if err != nil {
		return workorder.Order{}, err
	}
	mirror, err := c.Movers.MirrorOf(ctx, ownerOf(backup))
	if err != nil {
		return workorder.Order{}, err
	}
	ref, err := stores.RefOf(backup)
	if err != nil {
		return workorder.Order{}, err
	}
	task := &workorder.Backup{
		Volume: ref.Volume, Name: ref.Name, Full: backup.Spec.Full, SnapshotHandle: mirror.Handle,
		Description: workorder.Description{
			Name: backup.Name, Schedule: backup.Labels[backupapi.ScheduleLabel], SnapshotTime: backup.Status.SnapshotTime.Time, Volume: backup.Status.Volume,
		},
	}
	service, tracks, err := c.Snapshots.Tracking(ctx, mirror.Driver)
	if tracks {
		task.Tracking = &workorder.Tracking{
			Address: service.Spec.Address, CA: service.Spec.CACert, Audience: service.Spec.Audience, Namespace: mirror.Namespace, SnapshotName: mirror.Name,
		}
	}
	return workorder.Order{Repository: &location.Repository, Backup: task}, err
}

// describe fills in the status from the stored backup.
func (c *Controller) describe(ctx context.Context, backup *backupapi.VolumeBackup, id string) error {
	ref, err := blockstore.ParseRef(id)
	if err != nil {
		return reconcile.Stalled("InvalidBackupID", "%v", err)
	}
	_, store, err := c.Stores.Use(ctx, backup.Namespace, backup.Spec.RepositoryName)
	if err != nil {
		return err
	}
	stored, err := store.Get(ctx, ref)
	if err != nil {
		return fmt.Errorf("reading backup %s: %w", id, err)
	}
	description, status := workorder.Describe(stored.Labels, stored.Time), &backup.Status
	status.BackupID, status.ManifestID = id, stored.ID
	status.Volume, status.SnapshotTime = description.Volume, new(metav1.NewTime(description.SnapshotTime))
	status.Size = resource.NewQuantity(stored.Size, resource.BinarySI)
	status.Mode, status.FallbackReason, status.Resumed = backupapi.BackupMode(stored.Mode), stored.Fallback, stored.Resumed
	status.BytesRead, status.BytesStored = stored.BytesRead, stored.BytesStored
	if !stored.ProtectedUntil.IsZero() {
		status.ProtectedUntil = new(metav1.NewTime(stored.ProtectedUntil))
	}
	return nil
}
