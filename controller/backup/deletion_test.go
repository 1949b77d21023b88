package backup

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
)

var deletionScenarios = []scenario{
	{"deleting a namespace deletes no backup, and another namespace recovers them", func(u *tenant) {
		u.open()
		data := u.fill("data", "fast", "Filesystem")
		single := u.backUp("single", "data", "deletionPolicy: Delete")
		group := ends(u, u.beginGroup("set", "deletionPolicy: Delete"), backupapi.PhaseCompleted)
		store, bucket := u.store(), u.bucket()
		u.remove(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: u.ns}})
		u.holds(store, single.Status.BackupID, group.Status.Members[0].BackupID)

		heir := u.newTenant(u.T)
		heir.apply(`{apiVersion: objectstorage.k8s.io/v1alpha2, kind: Bucket, metadata: {name: %[1]s, annotations: {cistern.dev/read-only: "true"}},
			spec: {driverName: s3.cistern.dev, deletionPolicy: Retain, existingBucketID: %[2]s, bucketClaimRef: {namespace: %[1]s, name: backups}}}`, heir.ns, bucket.Status.BucketID)
		heir.claimBucket("existingBucketName: " + heir.ns)
		heir.setPassphrase(phrase)
		heir.create("BackupRepository", "main", repositorySpec+", readOnly: true")
		found := heir.backups(2)
		printed, err := heir.cistern("restore", heir.groups(1)[0].Name)
		u.must(err)
		heir.apply("%s", printed)
		heir.reads("data", data)

		says(heir, ends(heir, heir.begin("more", "data", ""), backupapi.PhaseFailed), "ReadOnlyRepository", "main")
		heir.patch(&found[1], `{"spec": {"deletionPolicy": "Delete"}}`)
		heir.remove(&found[1])
		heir.hears(found[1].Name, "DataKept", "read-only")
		u.holds(store, single.Status.BackupID, group.Status.Members[0].BackupID)
	}},
	{"a retained backup comes back, and a deleted one does not", func(u *tenant) {
		u.open()
		u.fill("data", "fast", "Block")
		kept, dropped := u.backUp("kept", "data", ""), u.backUp("dropped", "data", "deletionPolicy: Delete")
		u.remove(kept)
		u.remove(dropped)
		store := u.store()
		u.holds(store, kept.Status.BackupID)
		u.sync()
		back := u.backups(1)[0]
		if !strings.HasPrefix(back.Name, "kept-") || back.Spec.DeletionPolicy != backupapi.DeletionPolicyRetain || back.Status.ManifestID != kept.Status.ManifestID ||
			back.Status.Volume.Labels["app"] != "db" || !back.Status.SnapshotTime.Equal(kept.Status.SnapshotTime) {
			u.Errorf("it came back as %+v", back)
		}
		// Its name is free for the same manifest to be applied again.
		again := u.backUp("kept", "data", "")
		u.sync()
		u.backups(2)
		u.holds(store, kept.Status.BackupID, again.Status.BackupID)
	}},
	{"deletion waits for a hold and for a restore, also under another name", func(u *tenant) {
		u.open()
		data := u.fill("data", "fast", "Block")
		backup := u.backUp("held", "data", "deletionPolicy: Delete, hold: true")
		u.create("VolumeBackup", "alias", "repositoryName: main, source: {backupID: "+backup.Status.BackupID+"}")
		ends(u, &backupapi.VolumeBackup{ObjectMeta: u.meta("alias")}, backupapi.PhaseCompleted)
		u.must(u.Client.Delete(u.Context(), backup))
		says(u, backup, "DeletionWaits", "spec.hold")

		arrivals, release := u.hold()
		u.request("copy", "fast", "Block", "1Mi", from("alias"))
		u.next(arrivals)
		u.patch(backup, `{"spec": {"hold": false}}`)
		says(u, backup, "DeletionWaits", `claim "copy"`)
		release()
		u.reads("copy", data)
		u.gone(backup)
		u.holds(u.store())
	}},
	{"a claim that names a running or failed backup does not hold up its deletion", func(u *tenant) {
		u.open()
		u.fill("data", "fast", "Block")
		u.endFirstMover(exited(1, `{"finished": "2030-01-01T00:00:00Z", "error": "no luck", "permanent": true}`))
		failed := ends(u, u.begin("failed", "data", "deletionPolicy: Delete"), backupapi.PhaseFailed)
		arrivals, _ := u.hold()
		running := u.begin("running", "data", "")
		u.next(arrivals)
		for reason, backup := range map[string]*backupapi.VolumeBackup{"BackupUnusable": failed, "VolumeBackupNotReady": running} {
			u.request(backup.Name, "fast", "Block", "1Mi", from(backup.Name))
			u.hears(backup.Name, reason, "")
			u.remove(backup)
		}
	}},
	{"an expiry that was cut short is taken back, even without its schedule", func(u *tenant) {
		u.open()
		u.fill("data", "fast", "Block")
		backup, group := u.backUp("single", "data", ""), ends(u, u.beginGroup("set", ""), backupapi.PhaseCompleted)
		const halfExpired = `{"metadata": {"annotations": {"backup.cistern.dev/expired": "deleted"}}, "spec": {"deletionPolicy": "Delete"}}`
		u.patch(backup, halfExpired)
		u.patch(group, halfExpired)
		until(u, backup, func() bool { return backup.Spec.DeletionPolicy == backupapi.DeletionPolicyRetain })
		until(u, group, func() bool { return group.Spec.DeletionPolicy == backupapi.DeletionPolicyRetain })
	}},
	{"a backup that is deleted after its repository keeps its data", func(u *tenant) {
		repository := u.open()
		u.fill("data", "fast", "Block")
		backup := u.backUp("late", "data", "deletionPolicy: Delete")
		u.remove(repository)
		u.remove(backup)
		u.holds(u.store(), backup.Status.BackupID)
	}},
}

// crdDeleted is the last scenario of its cluster.
func crdDeleted(u *tenant) {
	u.open()
	u.fill("data", "fast", "Block")
	backup := u.backUp("survivor", "data", "deletionPolicy: Delete")
	u.must(u.Client.Delete(u.Context(), &metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"},
		ObjectMeta: metav1.ObjectMeta{Name: "volumebackups.backup.cistern.dev"},
	}))
	u.gone(backup)
	u.holds(u.store(), backup.Status.BackupID)
}
