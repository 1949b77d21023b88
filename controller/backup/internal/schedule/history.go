package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
	"github.com/cistern-storage/cistern/controller/backup/internal/kube"
	"github.com/cistern-storage/cistern/controller/backup/internal/run"
)

// made is a backup or a group that carries a schedule's label.
type made struct {
	run.Object
	repository string
	// claim is empty for a group.
	claim string
	// volumes are sorted, and empty until the run has got far enough to know them.
	volumes []string
	time    time.Time
	policy  *backupapi.DeletionPolicy
}

// history identifies the backups that compete for retention's places.
func (m made) history() string {
	return fmt.Sprintf("%T %s %s", m.Object, m.repository, strings.Join(m.volumes, ","))
}

// madeBy returns a schedule's backups and groups, newest first, without those that are being deleted.
func madeBy(ctx context.Context, from client.Reader, schedule *backupapi.BackupSchedule) ([]made, error) {
	return listMade(ctx, from, client.InNamespace(schedule.Namespace), client.MatchingLabels{backupapi.ScheduleLabel: schedule.Name})
}

func listMade(ctx context.Context, from client.Reader, own ...client.ListOption) ([]made, error) {
	var (
		backups backupapi.VolumeBackupList
		groups  backupapi.VolumeGroupBackupList
		all     []made
	)
	if err := errors.Join(from.List(ctx, &backups, own...), from.List(ctx, &groups, own...)); err != nil {
		return nil, fmt.Errorf("listing the schedule's backups: %w", err)
	}
	for i := range backups.Items {
		b := &backups.Items[i]
		m := made{
			Object: b, repository: b.Spec.RepositoryName, claim: cmp.Or(b.Spec.Source.PersistentVolumeClaimName, b.Status.Volume.ClaimName),
			time: cmp.Or(b.Status.SnapshotTime, &b.CreationTimestamp).Time, policy: &b.Spec.DeletionPolicy,
		}
		if b.Status.BackupID != "" {
			m.volumes = []string{kube.VolumeOf(b.Status.BackupID)}
		}
		if !kube.IsMember(b) {
			all = append(all, m)
		}
	}
	for i := range groups.Items {
		g := &groups.Items[i]
		m := made{Object: g, repository: g.Spec.RepositoryName, time: cmp.Or(g.Status.SnapshotTime, &g.CreationTimestamp).Time, policy: &g.Spec.DeletionPolicy}
		for _, member := range g.Status.Members {
			m.volumes = append(m.volumes, kube.VolumeOf(member.BackupID))
		}
		slices.Sort(m.volumes)
		all = append(all, m)
	}
	// Names hold the time that a run was due.
	slices.SortFunc(all, func(a, b made) int { return cmp.Or(b.time.Compare(a.time), cmp.Compare(b.GetName(), a.GetName())) })
	return slices.DeleteFunc(all, func(m made) bool { return m.GetDeletionTimestamp() != nil }), nil
}

// coverage returns the time since which some claim has had no backup, and whether each has one at all.
func (c *Controller) coverage(schedule *backupapi.BackupSchedule, claims []corev1.PersistentVolumeClaim, all []made) (since time.Time, complete bool) {
	newest := map[string]time.Time{}
	for _, m := range slices.Backward(all) {
		for _, volume := range m.volumes {
			if m.RunStatus().IsReady() {
				newest[volume] = m.time
			}
		}
	}
	since, complete = schedule.CreationTimestamp.Time, len(claims) > 0
	for i := range claims {
		claim := &claims[i]
		last, ok := newest[c.VolumeName(claim.Namespace, claim.Name, string(claim.UID))]
		if !ok {
			complete = false
			last = slices.MaxFunc([]time.Time{schedule.CreationTimestamp.Time, claim.CreationTimestamp.Time}, time.Time.Compare)
		}
		if i == 0 || last.Before(since) {
			since = last
		}
	}
	return since, complete
}
