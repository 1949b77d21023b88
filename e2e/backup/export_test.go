//go:build e2e

package backup

import (
	"os"
	"path/filepath"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
)

func TestExportsAreImagesThatQEMUReadsAndNeverOverwrite(t *testing.T) {
	t.Parallel()
	shop := newTenant(t, "export")
	data, app := shop.filledVolume("data", 8*mebibyte)
	want, bucket := app.checksum(data), shop.bucket()
	export := func(name, format string, source backupapi.ExportSource) *backupapi.SnapshotExport {
		e := &backupapi.SnapshotExport{ObjectMeta: shop.named(name), Spec: backupapi.SnapshotExportSpec{
			Source: source, BucketClaimName: repositoryName, BucketAccessClassName: shop.accessClass, Key: "images/" + name, Format: backupapi.ExportFormat(format),
		}}
		shop.create(e)
		return e
	}
	ofBackup := backupapi.ExportSource{VolumeBackupName: shop.backUp("first", data).Name}
	shop.must(bucket.Put(shop.ctx, "images/taken", "precious"))
	refused := export("taken", "raw", ofBackup)

	for _, e := range []*backupapi.SnapshotExport{
		export("of-claim", "raw", backupapi.ExportSource{PersistentVolumeClaimName: data.Name}),
		export("of-snapshot", "qcow2", backupapi.ExportSource{VolumeSnapshotName: shop.snapshot("mine", data).Name}),
		export("of-backup", "qcow2", ofBackup),
	} {
		shop.awaitPhase(e, backupapi.PhaseCompleted)
		shop.must(leftovers(shop.ctx, workOf(e)))
		object, err := bucket.Get(shop.ctx, e.Spec.Key)
		shop.must(err)
		shop.must(os.WriteFile(filepath.Join(shop.dir, "image"), []byte(object), 0o600))
		shop.run("qemu-img convert -O raw image guest -f " + string(e.Spec.Format))
		if got := shop.checksumOfFile("guest"); got != want || e.Status.SHA256 != want {
			t.Errorf("%s has the checksum %s and reports %s, want %s", e.Name, got, e.Status.SHA256, want)
		}
	}

	shop.awaitPhase(refused, backupapi.PhaseFailed)
	shop.awaitReadiness(refused, metav1.ConditionFalse, "exists")
	if content, err := bucket.Get(shop.ctx, refused.Spec.Key); content != "precious" {
		t.Errorf("the object in the way now has %d bytes: %v", len(content), err)
	}
	shop.must(leftovers(shop.ctx, workOf(refused)))
	// The user's snapshot and the backup's base.
	shop.awaitStorage(1, 2)
}
