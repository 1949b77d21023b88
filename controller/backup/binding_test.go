package backup

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
	"github.com/cistern-storage/cistern/e2e/stack"
)

// staticClass creates a class, named after the tenant, that provisions nothing.
func (u *tenant) staticClass() {
	u.apply(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: %s}`, u.ns, noProvisioner)
}

func (u *tenant) staticVolume(more string) *corev1.PersistentVolume {
	u.Helper()
	u.apply(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s}, spec: {storageClassName: %[1]s, volumeMode: Block,
		capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce], csi: {driver: files.test, volumeHandle: %[1]s}, %s}}`, u.ns, more)
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: u.ns}}
	return until(u, volume, func() bool { return volume.Status.Phase == corev1.VolumeAvailable })
}

// judged waits for a bound claim to say whether it has its backup's data, and returns why not.
func (u *tenant) judged(claim *corev1.PersistentVolumeClaim) (failure string) {
	u.Helper()
	return until(u, claim, func() bool {
		return claim.Annotations[backupapi.RestoredAnnotation]+claim.Annotations[backupapi.RestoreFailedAnnotation] != ""
	}).Annotations[backupapi.RestoreFailedAnnotation]
}

var bindingScenarios = []scenario{
	{"a claim that Kubernetes binds to a free volume is told that it was not restored", func(u *tenant) {
		u.staticClass()
		volume := u.staticVolume("")
		if failure := u.judged(u.request("copy", u.ns, "Block", "1Mi", from("absent"))); !strings.Contains(failure, volume.Name) {
			u.Errorf("the claim's failure is %q", failure)
		}
		u.hears("copy", "RestoreFailed", "not restored from the backup")
	}},
	{"a restored volume is known again by a claim that is created again, for the same backup only", func(u *tenant) {
		u.open()
		data := u.fill("data", "fast", "Filesystem")
		u.backUp("files", "data", "")
		claim := u.request("copy", "retained", "Filesystem", "1Mi", from("files"))
		u.selectNode(claim)
		volume := u.reads("copy", data)
		if failure := u.judged(claim); failure != "" {
			u.Fatalf("a restored claim has the failure %q", failure)
		}
		for _, backup := range []string{"files", "another"} {
			u.remove(claim)
			u.patch(volume, `{"metadata": {"labels": null}, "spec": {"claimRef": {"uid": null, "resourceVersion": null}}}`)
			until(u, volume, func() bool { return volume.Status.Phase == corev1.VolumeAvailable })
			claim = u.request("copy", "retained", "Filesystem", "1Mi", from(backup)+", volumeName: "+volume.Name)
			if failure := u.judged(claim); (failure == "") != (backup == "files") {
				u.Errorf("a claim for %s has the failure %q", backup, failure)
			}
		}
	}},
	{"a mover that is given an existing volume leaves it alone", func(u *tenant) {
		u.open()
		u.fill("data", "fast", "Block")
		u.staticClass()
		claim := until(u, u.request("copy", u.ns, "Block", "1Mi", from("late")), func() bool { return true })
		volume := u.staticVolume("persistentVolumeReclaimPolicy: Delete, claimRef: {namespace: " + stack.Namespace + ", name: cistern-mover-" + string(claim.UID) + "}")
		u.backUp("late", "data", "")
		if failure := u.judged(claim); !strings.Contains(failure, "neither read nor written") {
			u.Errorf("the claim's failure is %q", failure)
		}
		until(u, volume, func() bool {
			return volume.Status.Phase == corev1.VolumeReleased && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
		})
	}},
}
