package restore

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
)

func TestAClaimsOwnNoteVouchesOnlyForItsBackupAndVolume(t *testing.T) {
	for note, want := range map[string]bool{"nightly into pv-1": false, "nightly into pv-2": true, "weekly into pv-1": true, "": true} {
		claim := &corev1.PersistentVolumeClaim{}
		claim.Annotations = map[string]string{backupapi.RestoredAnnotation: note, backupapi.RestoreFailedAnnotation: "an earlier failure"}
		claim.Spec.DataSourceRef = &corev1.TypedObjectReference{APIGroup: new(backupapi.GroupVersion.Group), Kind: backupapi.KindVolumeBackup, Name: "nightly"}
		claim.Spec.VolumeName, claim.Status.Phase = "pv-1", corev1.ClaimBound
		if got := unchecked(claim); got != want {
			t.Errorf("with the note %q the volume is looked at: %t, want %t", note, got, want)
		}
	}
}
