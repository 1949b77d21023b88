// Package group backs up the volumes of a VolumeGroupBackup from one group
// snapshot, and commits or deletes them as a set.
package group

import (
	"context"
	"errors"
	"fmt"
	"time"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
	"github.com/cistern-storage/cistern/controller/backup/internal/kube"
	"github.com/cistern-storage/cistern/controller/backup/internal/metrics"
	"github.com/cistern-storage/cistern/controller/backup/internal/run"
	"github.com/cistern-storage/cistern/controller/backup/internal/snapshots"
	"github.com/cistern-storage/cistern/controller/backup/internal/stores"
	"github.com/cistern-storage/cistern/driver/blockstore"
	"github.com/cistern-storage/cistern/internal/reconcile"
	"github.com/cistern-storage/cistern/internal/workorder"
)

type pass = reconcile.Pass[*backupapi.VolumeGroupBackup]

// anything is what a group awaits before it knows its members.
const anything = "anything"

// Controller reconciles VolumeGroupBackups.
type Controller struct {
	*kube.Cluster
	Snapshots snapshots.Snapshots
	Stores    *stores.Stores
	Timeout   time.Duration
}

// Setup adds the controller to a manager.
func (c *Controller) Setup(ctx context.Context, mgr ctrl.Manager) error {
	unformed := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, o client.Object) []ctrl.Request {
		return reconcile.Matching(ctx, c, &backupapi.VolumeGroupBackupList{}, client.InNamespace(o.GetNamespace()), client.MatchingFields{kube.AwaitsIndex: anything})
	})
	life := run.Life[*backupapi.VolumeGroupBackup]{
		Operation: metrics.Group, Timeout: c.Timeout, Success: "the group and all its members are in the repository",
		Advance: c.advance, CleanUp: c.cleanUp, Dispose: c.dispose,
	}
	step := func(ctx context.Context, p *pass) error {
		if err := life.Step(ctx, p); err != nil || p.Object.DeletionTimestamp != nil {
			return err
		}
		_, err := c.showMembers(ctx, p.Object)
		return err
	}
	return errors.Join(
		reconcile.Index(ctx, mgr.GetFieldIndexer(), &backupapi.VolumeGroupBackup{}, kube.AwaitsIndex, func(g *backupapi.VolumeGroupBackup) []string {
			if g.Status.Settled() || len(g.Status.Members) > 0 {
				return nil
			}
			return []string{anything}
		}),
		ctrl.NewControllerManagedBy(mgr).For(&backupapi.VolumeGroupBackup{}).Owns(&backupapi.VolumeBackup{}).
			Watches(&backupapi.BackupRepository{}, unformed).Watches(&corev1.PersistentVolumeClaim{}, unformed).
			WatchesRawSource(c.WhenServed(&snapshotv1.VolumeSnapshot{}, unformed)).
			WatchesRawSource(c.WhenServed(&groupv1.VolumeGroupSnapshot{}, kube.WakeOwner(backupapi.KindVolumeGroupBackup))).
			Complete(&reconcile.Loop[*backupapi.VolumeGroupBackup]{
				Client: c.Client, Events: c.Events, Step: step,
				New: func() *backupapi.VolumeGroupBackup { return &backupapi.VolumeGroupBackup{} },
			}),
	)
}

func (c *Controller) advance(ctx context.Context, p *pass) error {
	group := p.Object
	if group.Spec.BackupID != "" {
		return c.find(ctx, group)
	}
	if group.Status.Timeline.Started == nil {
		if _, err := c.Snapshots.CheckGroup(ctx, group); err != nil {
			return err
		}
		if err := c.Stores.UseToWrite(ctx, group.Namespace, group.Spec.RepositoryName); err != nil {
			return err
		}
		group.Status.BackupID = kube.Name(group.Name, string(group.UID))
		if err := run.Start(ctx, p, backupapi.PhaseSnapshotting); err != nil {
			return err
		}
	}
	if err := c.Stores.CheckExists(ctx, group.Namespace, group.Spec.RepositoryName); err != nil {
		return err
	}
	members, err := c.backUpMembers(ctx, group)
	if err != nil {
		return err
	}
	if err := tally(group, members); err != nil {
		return err
	}
	return c.commit(ctx, group, members)
}

// commit writes the record that makes the members a group.
func (c *Controller) commit(ctx context.Context, group *backupapi.VolumeGroupBackup, members []*backupapi.VolumeBackup) error {
	_, store, err := c.Stores.Use(ctx, group.Namespace, group.Spec.RepositoryName)
	if err != nil {
		return err
	}
	refs := make([]blockstore.Ref, len(members))
	for i, member := range members {
		if refs[i], err = stores.RefOf(member); err != nil {
			return err
		}
	}
	description := workorder.Description{
		Name: group.Name, Schedule: group.Labels[backupapi.ScheduleLabel], SnapshotTime: group.Status.SnapshotTime.Time,
		Volume: backupapi.VolumeInfo{ClusterID: c.ID, Namespace: group.Namespace},
	}
	record, err := store.CommitGroup(ctx, group.Status.BackupID, refs, description.Labels())
	if errors.Is(err, blockstore.ErrNotFound) || errors.Is(err, blockstore.ErrExists) {
		return reconcile.Stalled("CommitFailed", "%v", err)
	}
	if err != nil {
		return fmt.Errorf("committing the group: %w", err)
	}
	group.Status.RecordID = record.ID
	return nil
}

// find describes a group that is already in the repository.
func (c *Controller) find(ctx context.Context, group *backupapi.VolumeGroupBackup) error {
	if group.Status.RecordID == "" {
		_, store, err := c.Stores.Use(ctx, group.Namespace, group.Spec.RepositoryName)
		if err != nil {
			return err
		}
		record, found, err := store.FindGroup(ctx, group.Spec.BackupID)
		if err != nil {
			return err
		}
		if !found {
			return reconcile.Waiting("BackupNotFound", "the repository holds no group %s", group.Spec.BackupID).After(time.Minute)
		}
		status := &group.Status
		status.BackupID, status.RecordID = record.Name, record.ID
		status.SnapshotTime = new(metav1.NewTime(workorder.Describe(record.Labels, record.Time).SnapshotTime))
		for _, ref := range record.Members {
			status.Members = append(status.Members, backupapi.GroupMember{BackupID: ref.String(), VolumeBackupName: kube.Name(ref.Name, string(group.UID), ref.ID)})
		}
	}
	members, err := c.showMembers(ctx, group)
	if err != nil {
		return err
	}
	err = tally(group, members)
	group.Status.Phase = backupapi.PhasePending
	return err
}

func (c *Controller) cleanUp(ctx context.Context, group *backupapi.VolumeGroupBackup) (gone bool, err error) {
	members, err := c.membersOf(ctx, group)
	if err != nil {
		return false, err
	}
	// After one member has failed, the others still finish: theirs may be the only recent backups.
	busy := false
	for _, member := range members {
		if !run.Busy(member.RunStatus()) {
			continue
		}
		busy = true
		// One that has not started may wait for ever, and so would the snapshot.
		if group.Status.Phase == backupapi.PhaseFailed && member.Status.Timeline.Started == nil {
			if err := c.RemoveUnchanged(ctx, member); err != nil {
				return false, err
			}
		}
	}
	if busy && group.DeletionTimestamp == nil {
		return false, nil
	}
	if group.Status.IsReady() {
		if err := c.Snapshots.KeepGroupAsBase(ctx, group); err != nil {
			return false, err
		}
	}
	return c.Snapshots.ReleaseGroup(ctx, group)
}
