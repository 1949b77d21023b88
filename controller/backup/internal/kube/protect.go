package kube

import (
	"cmp"
	"context"
	"fmt"
	"slices"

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
	readers map[string]string
	// kept holds a reason for each stored backup, by manifest ID, so that objects
	// which name the same data protect one another.
	kept map[string]string
	// Backups are all the namespace's VolumeBackups.
	Backups []backupapi.VolumeBackup
}

// UsesOf looks for holds, restores and exports.
func UsesOf(ctx context.Context, from client.Reader, namespace string) (Uses, error) {
	var (
		claims  corev1.PersistentVolumeClaimList
		backups backupapi.VolumeBackupList
		exports backupapi.SnapshotExportList
	)
	for _, list := range []client.ObjectList{&claims, &backups, &exports} {
		if err := from.List(ctx, list, client.InNamespace(namespace)); err != nil && !absent(err) {
			return Uses{}, fmt.Errorf("looking for backups in use: %w", err)
		}
	}
	u := Uses{readers: map[string]string{}, kept: map[string]string{}, Backups: backups.Items}
	// The greatest reason wins, so that a message does not change with the order of a list.
	note := func(reasons map[string]string, key, reason string) {
		if key != "" {
			reasons[key] = max(reasons[key], reason)
		}
	}
	for i := range claims.Items {
		if claim := &claims.Items[i]; AwaitsRestore(claim) {
			note(u.readers, RestoreSource(claim), fmt.Sprintf("claim %q is being restored from it", claim.Name))
		}
	}
	for i := range exports.Items {
		if export := &exports.Items[i]; !export.Status.Settled() {
			note(u.readers, export.Spec.Source.VolumeBackupName, fmt.Sprintf("SnapshotExport %q is reading it", export.Name))
		}
	}
	for i := range backups.Items {
		note(u.kept, backups.Items[i].Status.ManifestID, u.own(&backups.Items[i]))
	}
	return u, nil
}

func (u Uses) own(backup *backupapi.VolumeBackup) string {
	if backup.Spec.Hold {
		return fmt.Sprintf("VolumeBackup %q has spec.hold set", backup.Name)
	}
	return u.readers[backup.Name]
}

// Read reports whether a restore or an export names a backup.
func (u Uses) Read(backup *backupapi.VolumeBackup) bool { return u.readers[backup.Name] != "" }

// Protect returns why a backup's data must stay, or "".
func (u Uses) Protect(backup *backupapi.VolumeBackup) string {
	return cmp.Or(u.own(backup), u.kept[backup.Status.ManifestID])
}

// ProtectGroup returns why a group's data must stay, or "".
func (u Uses) ProtectGroup(group *backupapi.VolumeGroupBackup) string {
	if group.Spec.Hold {
		return fmt.Sprintf("VolumeGroupBackup %q has spec.hold set", group.Name)
	}
	why := ""
	for i := range u.Backups {
		backup := &u.Backups[i]
		isMember := func(m backupapi.GroupMember) bool {
			return m.VolumeBackupName == backup.Name || m.BackupID != "" && m.BackupID == backup.Status.BackupID
		}
		if slices.ContainsFunc(group.Status.Members, isMember) {
			why = max(why, u.Protect(backup))
		}
	}
	return why
}
