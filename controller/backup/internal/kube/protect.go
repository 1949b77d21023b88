package kube

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
)

// SweptAway reports whether an object is being deleted because its namespace or
// its CRD is, rather than because someone chose to delete it. It never trusts
// the cache: a stale answer would cost backups.
func (c *Cluster) SweptAway(ctx context.Context, resource string, object client.Object) (bool, error) {
	for name, kind := range map[string]metav1.TypeMeta{
		object.GetNamespace():                         {APIVersion: "v1", Kind: "Namespace"},
		resource + "." + backupapi.GroupVersion.Group: {APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"},
	} {
		holder := &metav1.PartialObjectMetadata{TypeMeta: kind}
		found, err := Find(ctx, c.Live, "", name, holder)
		if err != nil {
			return false, err
		}
		if !found || holder.DeletionTimestamp != nil {
			return true, nil
		}
	}
	return false, nil
}

// RestoreSource returns the VolumeBackup that a claim asks to be filled from, or "".
func RestoreSource(claim *corev1.PersistentVolumeClaim) string {
	ref := claim.Spec.DataSourceRef
	if ref == nil || ref.APIGroup == nil || *ref.APIGroup != backupapi.GroupVersion.Group || ref.Kind != backupapi.KindVolumeBackup {
		return ""
	}
	return ref.Name
}

// AwaitsRestore reports whether a claim still needs its backup.
func AwaitsRestore(claim *corev1.PersistentVolumeClaim) bool {
	return RestoreSource(claim) != "" && claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil &&
		!metav1.HasAnnotation(claim.ObjectMeta, backupapi.RestoreFailedAnnotation)
}

// Uses says which of a namespace's backups must keep their data for now.
type Uses struct {
	// readers holds a reason for each VolumeBackup that is being read, by name.
	readers reasons
	// kept holds a reason for each stored backup and group, by backup ID, so that
	// objects which name the same data protect one another.
	kept reasons
}

type reasons map[string]string

// note keeps the greatest reason, so that a message does not change with the order of a list.
func (r reasons) note(key, reason string) {
	if key != "" {
		r[key] = max(r[key], reason)
	}
}

// UsesOf looks for holds, restores and exports.
func UsesOf(ctx context.Context, from client.Reader, namespace string) (Uses, error) {
	var (
		claims  corev1.PersistentVolumeClaimList
		backups backupapi.VolumeBackupList
		groups  backupapi.VolumeGroupBackupList
		exports backupapi.SnapshotExportList
	)
	for _, list := range []client.ObjectList{&claims, &backups, &groups, &exports} {
		if err := from.List(ctx, list, client.InNamespace(namespace)); err != nil && !absent(err) {
			return Uses{}, fmt.Errorf("looking for backups in use: %w", err)
		}
	}
	u := Uses{readers: reasons{}, kept: reasons{}}
	for i := range claims.Items {
		if claim := &claims.Items[i]; AwaitsRestore(claim) {
			u.readers.note(RestoreSource(claim), fmt.Sprintf("claim %q is being restored from it", claim.Name))
		}
	}
	for i := range exports.Items {
		if export := &exports.Items[i]; !export.Status.Settled() {
			u.readers.note(export.Spec.Source.VolumeBackupName, fmt.Sprintf("SnapshotExport %q is reading it", export.Name))
		}
	}
	for i := range backups.Items {
		backup := &backups.Items[i]
		if !backup.Status.IsReady() && (backup.Status.Settled() || backup.DeletionTimestamp != nil) {
			// Its readers would wait for ever. One that is yet to become ready keeps
			// them, because it may name the data of another that is being deleted.
			delete(u.readers, backup.Name)
		}
		id := cmp.Or(backup.Status.BackupID, backup.Spec.Source.BackupID)
		u.kept.note(id, cmp.Or(held(backupapi.KindVolumeBackup, backup, backup.Spec.Hold), u.readers[backup.Name]))
	}
	for i := range groups.Items {
		group := &groups.Items[i]
		why := held(backupapi.KindVolumeGroupBackup, group, group.Spec.Hold)
		u.kept.note(cmp.Or(group.Status.BackupID, group.Spec.BackupID), why)
		for _, member := range group.Status.Members {
			u.kept.note(member.BackupID, why)
		}
	}
	return u, nil
}

func held(kind string, object client.Object, hold bool) string {
	if !hold {
		return ""
	}
	return fmt.Sprintf("%s %q has spec.hold set", kind, object.GetName())
}

// Read reports whether a restore or an export names a backup that it can read.
func (u Uses) Read(backup *backupapi.VolumeBackup) bool { return u.readers[backup.Name] != "" }

// Protect returns why a backup's data must stay, or "".
func (u Uses) Protect(backup *backupapi.VolumeBackup) string {
	return cmp.Or(held(backupapi.KindVolumeBackup, backup, backup.Spec.Hold), u.kept[backup.Status.BackupID])
}

// ProtectGroup returns why a group's data must stay, or "".
func (u Uses) ProtectGroup(group *backupapi.VolumeGroupBackup) string {
	why := cmp.Or(held(backupapi.KindVolumeGroupBackup, group, group.Spec.Hold), u.kept[group.Status.BackupID])
	for _, member := range group.Status.Members {
		why = cmp.Or(why, u.kept[member.BackupID])
	}
	return why
}
