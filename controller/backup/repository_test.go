package backup

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/lifecycle"
	"k8s.io/apimachinery/pkg/api/meta"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
	"github.com/cistern-storage/cistern/driver/blockstore"
	"github.com/cistern-storage/cistern/e2e/stack"
)

func (u *tenant) objects() (objects []minio.ObjectInfo) {
	for object := range u.MinIO.Client.ListObjects(u.Context(), u.s3().Bucket, minio.ListObjectsOptions{Recursive: true}) {
		u.must(object.Err)
		objects = append(objects, object)
	}
	return objects
}

func (u *tenant) erase(unwanted func(minio.ObjectInfo) bool) {
	for _, object := range u.objects() {
		if unwanted(object) {
			u.must(u.MinIO.Client.RemoveObject(u.Context(), u.s3().Bucket, object.Key, minio.RemoveObjectOptions{}))
		}
	}
}

// storeImage backs up data without the controller.
func (u *tenant) storeImage(store *blockstore.Repository, data []byte, options blockstore.BackupOptions) blockstore.Ref {
	u.Helper()
	image := filepath.Join(u.TempDir(), "disk")
	u.must(os.WriteFile(image, data, 0o600))
	source, err := blockstore.OpenSource(image)
	u.must(err)
	defer source.Close()
	backup, err := store.Backup(u.Context(), source, options)
	u.must(err)
	return backup.Ref
}

func (u *tenant) maintain(request string) *backupapi.BackupRepository {
	u.Helper()
	r := u.repository()
	u.patch(r, `{"metadata": {"annotations": {%q: %q}}}`, backupapi.MaintainAnnotation, request)
	return until(u, r, func() bool { return r.Status.LastMaintainRequest == request && r.Status.Maintenance == nil })
}

var repositoryScenarios = []scenario{
	{"an unlabelled or wrong passphrase is a condition, never a new store", func(u *tenant) {
		u.claimBucket("bucketClassName: standard")
		existing, err := blockstore.Init(u.Context(), u.s3(), phrase)
		u.must(err)
		before := len(u.objects())
		u.apply(`{apiVersion: v1, kind: Secret, metadata: {name: passphrase}, stringData: {passphrase: %q}}`, phrase)
		u.create("BackupRepository", "main", repositorySpec)
		says(u, u.repository(), "PassphraseNotFound", backupapi.PassphraseLabel)
		u.setPassphrase("another passphrase")
		says(u, u.repository(), "WrongPassphrase", `"passphrase"`)
		u.fill("data", "fast", "Block")
		backup := says(u, u.begin("waits", "data", ""), "BackupRepositoryNotReady", "does not open the store")
		if after := len(u.objects()); after != before {
			u.Errorf("the bucket had %d objects and has %d", before, after)
		}
		u.setPassphrase(phrase)
		ends(u, backup, backupapi.PhaseCompleted)
		if id := says(u, u.repository(), "Open", "").Status.RepositoryID; id != existing.ID() {
			u.Errorf("the store is %s, want %s", id, existing.ID())
		}
	}},
	{"a bucket that could lose backups is refused, before every run", func(u *tenant) {
		u.claimBucket("bucketClassName: scratch")
		u.setPassphrase(phrase)
		u.create("BackupRepository", "main", repositorySpec)
		if says(u, u.repository(), "UnsafeBucket", "deletion policy Delete"); len(u.objects()) > 0 {
			u.Error("a store was created")
		}
		u.patch(u.bucket(), `{"metadata": {"annotations": {"override.cistern.dev/expireAfterDays": "none"}}, "spec": {"deletionPolicy": "Retain"}}`)
		says(u, u.repository(), "Open", "")
		data := u.fill("data", "fast", "Block")
		u.backUp("safe", "data", "")

		rules := lifecycle.NewConfiguration()
		rules.Rules = []lifecycle.Rule{{ID: "by-hand", Status: "Enabled", Expiration: lifecycle.Expiration{Days: 30}}}
		u.must(u.MinIO.Client.SetBucketLifecycle(u.Context(), u.s3().Bucket, rules))
		says(u, u.begin("unsafe", "data", ""), "BackupRepositoryNotReady", `rule "by-hand"`)
		u.patch(u.bucket(), `{"metadata": {"annotations": {"override.cistern.dev/expireAfterDays": "7"}}}`)
		says(u, u.repository(), "UnsafeBucket", "expireAfterDays")
		u.request("rescued", "fast", "Block", "1Mi", from("safe"))
		u.reads("rescued", data)
	}},
	{"a store that has gone is reported, and neither made anew nor replaced", func(u *tenant) {
		u.open()
		u.erase(func(minio.ObjectInfo) bool { return true })
		u.patch(u.repository(), `{"metadata": {"annotations": {%q: "now"}}}`, backupapi.SyncAnnotation)
		if says(u, u.repository(), "StoreLost", ""); len(u.objects()) > 0 {
			u.Error("a store was created")
		}
		u.gaugeIs(`cistern_backup_repository_ready{namespace="`+u.ns+`",repository="main"}`, 0)

		_, err := blockstore.Init(u.Context(), u.s3(), phrase)
		u.must(err)
		u.patch(u.repository(), `{"metadata": {"annotations": {%q: "again"}}}`, backupapi.SyncAnnotation)
		says(u, u.repository(), "StoreReplaced", "another store")
	}},
	{"keyless access is refused", func(u *tenant) {
		class := stack.AccessClass(u.ns, stack.DriverName, nil)
		class.Spec.AuthenticationType = "ServiceAccount"
		u.must(u.Client.Create(u.Context(), class))
		u.create("BackupRepository", "main", strings.Replace(repositorySpec, "standard", u.ns, 1))
		says(u, u.repository(), "KeysNeeded", u.ns)
	}},
	{"what is added to or deleted from the bucket by hand shows at the next sync", func(u *tenant) {
		u.open()
		data := u.fill("data", "fast", "Block")
		own, store := u.backUp("own", "data", ""), u.store()
		byHand := u.storeImage(store, data, blockstore.BackupOptions{Volume: "Laptop_1", Name: "Monday@9"})
		if count := *u.sync().Status.Backups; count != 2 {
			u.Errorf("the repository counts %d backups", count)
		}
		found := u.backups(2)[0]
		u.request("files", "fast", "Filesystem", "1Mi", from(found.Name))
		u.hears("files", "NoFilesystem", "volumeMode Block")
		u.remove(u.claim("files"))
		printed, err := u.cistern("restore", found.Name, "--storage-class", "fast")
		u.must(err)
		u.apply("%s", printed)
		u.reads(found.Name, data)

		ref, err := blockstore.ParseRef(own.Status.BackupID)
		u.must(err)
		u.must(store.Delete(u.Context(), ref))
		u.must(store.Delete(u.Context(), byHand))
		u.sync()
		u.gone(&found)
		says(u, own, "Missing", "")
		if _, err := u.cistern("restore", "own"); err == nil || !strings.Contains(err.Error(), "no longer in the repository") {
			u.Errorf("cistern restore of a missing backup: %v", err)
		}
	}},
	{"verification names a damaged backup, whose restore fails and whose successor is whole", func(u *tenant) {
		u.open()
		data := u.fill("data", "fast", "Block")
		backup := u.backUp("damaged", "data", "")
		if status := u.maintain("1").Status; !meta.IsStatusConditionTrue(status.Conditions, backupapi.ConditionVerified) || status.LastPruneTime == nil || status.LastVerifyTime == nil {
			u.Fatalf("after maintenance: %+v", status)
		}
		u.erase(func(object minio.ObjectInfo) bool { return object.Size >= volumeSize })
		claim := u.request("broken", "retained", "Block", "1Mi", from("damaged"))
		u.selectNode(claim)
		u.nothingLeftOf(until(u, claim, func() bool { return claim.Annotations[backupapi.RestoreFailedAnnotation] != "" }))
		u.hears("broken", "RestoreFailed", "")

		repository := u.maintain("2")
		if verified := meta.FindStatusCondition(repository.Status.Conditions, backupapi.ConditionVerified); repository.Status.DamagedBackups != 1 || !strings.Contains(verified.Message, backup.Status.BackupID) {
			u.Errorf("after damage: %+v", repository.Status)
		}
		u.nothingLeftOf(repository)

		says(u, backup, "Damaged", "")
		u.request("refused", "fast", "Block", "1Mi", from("damaged"))
		u.hears("refused", "BackupUnusable", "found damage")
		u.backUp("healed", "data", "")
		u.request("whole", "fast", "Block", "1Mi", from("healed"))
		u.reads("whole", data)
	}},
}
