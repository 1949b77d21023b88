package cosi

import (
	"fmt"
	"strings"

	"github.com/google/go-cmp/cmp"
	"github.com/minio/minio-go/v7"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	cosiapi "github.com/cistern-storage/cistern/api/objectstorage/v1alpha2"
	"github.com/cistern-storage/cistern/e2e/stack"
)

const (
	retain = cosiapi.DeletionPolicyRetain
	del    = cosiapi.DeletionPolicyDelete
)

var claimScenarios = []scenario{
	{"a claim and an access give a working Secret, and no spec is written", func(t tenant) {
		claim, access := t.pair(del, nil, nil)
		t.works(t.app("app-data"))
		for _, object := range []stack.Conditioned{claim, access, t.bucketOf(claim)} {
			for _, want := range []string{"Provisioned=True", "ProvisionFailed=False", "ResourcesValidated=True"} {
				t.await(object, want)
			}
		}
		t.await(claim, "Unused=False")
		if claim.Status.BoundBucketName != "bc-"+string(claim.UID) || !claim.Status.ReadyToUse || !access.Status.ReadyToUse || claim.Status.Error != nil {
			t.Errorf("statuses: %+v, %+v", claim.Status, access.Status)
		}
		if claim.Generation != 1 || access.Generation != 1 {
			t.Errorf("generations are %d and %d, so a spec was written", claim.Generation, access.Generation)
		}
		for _, fields := range append(claim.ManagedFields, access.ManagedFields...) {
			if strings.HasPrefix(fields.Manager, "cistern-") && strings.Contains(fields.FieldsV1.String(), "f:spec") {
				t.Errorf("%s owns part of a spec", fields.Manager)
			}
		}
	}},
	{"objects applied in reverse order wait, and then become ready", func(t tenant) {
		claim, access := t.claim("data"), t.access("app", "data")
		t.create(access)
		t.await(access, "Ready=False/BucketAccessClassNotFound")
		t.create(t.accessClass(nil))
		t.await(access, "ResourcesValidated=Unknown/BucketClaimNotFound", `"data"`)
		t.create(claim)
		t.await(claim, "Ready=False/BucketClassNotFound", t.ns)
		if claim.Status.Error != nil || access.Status.Error != nil {
			t.Errorf("waiting shows as an error: %v, %v", claim.Status.Error, access.Status.Error)
		}
		t.create(t.bucketClass(del, nil))
		t.ready(access)
		t.works(t.app("app-data"))
	}},
	{"a misspelt parameter is refused by name, and the claim can be deleted", func(t tenant) {
		claim := t.claim("data")
		t.create(t.bucketClass(retain, parameters{"versoning": "true"}), claim)
		t.await(claim, "Provisioned=False", "versoning", "versioning")
		if claim.Status.Error == nil || claim.Status.ReadyToUse {
			t.Errorf("status: %+v", claim.Status)
		}
		bucket := t.bucketOf(claim)
		t.remove(claim)
		t.gone(bucket)
	}},
	{"a prefix that is too long is refused with the limit", func(t tenant) {
		claim := t.claim("data")
		t.create(t.bucketClass(del, parameters{"namePrefix": strings.Repeat("p", 25)}), claim)
		t.await(claim, "Ready=False/DriverRefused", "63")
	}},
	{"a protocol that the driver lacks is refused", func(t tenant) {
		claim := t.claim("data")
		claim.Spec.Protocols = []cosiapi.Protocol{cosiapi.ProtocolAzure}
		t.create(t.bucketClass(del, nil), claim)
		t.await(claim, "ResourcesValidated=False/ProtocolNotOffered", "Azure")
	}},
	{"a claim whose driver is not running says so, and can be deleted", func(t tenant) {
		t.driver = "absent.example.com"
		claim := t.claim("data")
		t.create(t.bucketClass(del, nil), claim)
		t.await(claim, "Ready=False/DriverNotRunning", t.driver)
		bucket := t.bucketOf(claim)
		t.remove(claim)
		t.gone(bucket)
	}},
	{"a class serves only the namespaces that it selects", func(t tenant) {
		selector := &metav1.LabelSelector{MatchLabels: map[string]string{"tier": "gold"}}
		class, accessClass, claim, access := t.bucketClass(del, nil), t.accessClass(nil), t.claim("data"), t.access("app", "data")
		class.Spec.AllowedNamespaces, accessClass.Spec.AllowedNamespaces = selector, selector
		t.create(class, accessClass, claim, access)
		t.await(claim, "Ready=False/NamespaceNotAllowed", "tier=gold")
		t.await(access, "Ready=False/NamespaceNotAllowed", "tier=gold")
		namespace := t.namespace()
		t.edit(namespace, func() { namespace.Labels["tier"] = "gold" })
		t.ready(claim, access)
	}},
	{"a static Bucket waits for its bucket, and binds only the claim that it names", func(t tenant) {
		bucket := t.staticBucket(t.ns, "data")
		claim, second, other := t.claimOn(bucket, "data"), t.claimOn(bucket, "second"), t.another()
		stranger := other.claimOn(bucket, "data")
		t.create(claim)
		t.await(claim, "Ready=False/BucketNotFound")
		t.create(bucket, second, stranger)
		t.await(claim, "ProvisionFailed=True", t.ns)
		t.onBackEnd(t.ns, false)
		t.must(t.MinIO.Client.MakeBucket(t.Context(), t.ns, minio.MakeBucketOptions{}))
		t.ready(claim)
		t.await(second, "Ready=False/BucketReserved")
		t.await(stranger, "Ready=False/BucketReserved")

		t.remove(second, stranger)
		if t.read(bucket); bucket.IsReleased() {
			t.Error("deleting a refused claim released the Bucket")
		}
		t.remove(claim)
		again := t.claimOn(bucket, "data")
		t.create(again)
		t.await(again, "Ready=False/BucketReserved", "earlier claim")
	}},
	{"a rebuilt cluster adopts its bucket with unchanged manifests, and cannot delete it", func(t tenant) {
		claim, access := t.pair(retain, nil, nil)
		t.works(t.app("app-data"))
		old := t.bucketOf(claim)
		class := t.bucketClass(del, parameters{"deleteContents": "true"})
		t.remove(access, claim, old, class)

		adopted := t.staticBucket(old.Status.BucketID, "data")
		claim, access = t.claim("data"), t.access("app", "data")
		t.create(adopted)
		t.ready(adopted)
		t.create(class, claim, access)
		t.ready(access)
		t.holds(t.app("app-data"), t.ns)
		t.remove(access, claim, adopted)
		t.onBackEnd(old.Status.BucketID, true)
	}},
	{"a fixed name that another owns is never shared or deleted", func(t tenant) {
		fixed := parameters{"nameTemplate": t.ns + "-{namespace}-{claim}", "deleteContents": "true"}
		taken := t.ns + "-" + t.ns + "-data"
		t.must(t.MinIO.Client.MakeBucket(t.Context(), taken, minio.MakeBucketOptions{}))
		claim, access := t.claim("data"), t.access("app", "data")
		t.create(t.bucketClass(del, fixed), t.accessClass(nil), claim, access)
		t.await(claim, "Provisioned=False/AlreadyExists", taken)
		t.await(access, "Ready=False/BucketClaimNotReady")
		bucket := t.bucketOf(claim)
		t.delete(bucket)
		t.await(bucket, "Ready=False/Abandoned")
		t.remove(claim)
		t.gone(bucket)
		t.onBackEnd(taken, true)
		t.identities(access, 0)
	}},
	{"a claim gets its fixed name once the last holder has gone", func(t tenant) {
		claim, access := t.pair(del, parameters{"nameTemplate": "{namespace}-{claim}"}, nil)
		t.works(t.app("app-data"))
		old, again := t.bucketOf(claim), t.claim("data")
		t.remove(access, claim)
		t.create(again)
		t.await(again, "Ready=False/AlreadyExists")
		t.annotate(old, "override.cistern.dev/deleteContents", "true")
		t.ready(again)
	}},
	{"a released Bucket leaves the settings to its successor", func(t tenant) {
		claim, access := t.pair(retain, parameters{"tags": "team=a"}, nil)
		old := t.bucketOf(claim)
		t.remove(access, claim)
		t.await(old, "Ready=True/Released")
		adopted := t.staticBucket(old.Status.BucketID, "data")
		adopted.Spec.Parameters = parameters{"tags": "team=b"}
		t.create(adopted)
		t.ready(adopted)
		// The refusal shows that the old Bucket was checked once more.
		t.annotate(old, "override.cistern.dev/unknown", "1")
		t.await(old, "Ready=True/DriverRefused")
		if tags, err := t.MinIO.Client.GetBucketTagging(t.Context(), old.Status.BucketID); err != nil || tags.ToMap()["team"] != "b" {
			t.Errorf("tags are %v, %v", tags, err)
		}
	}},
	{"a bound claim whose Bucket is gone gets no new one, until it is restored", func(t tenant) {
		claim, _ := t.pair(retain, nil, nil)
		bucket := t.bucketOf(claim)
		t.delete(bucket)
		t.edit(bucket, func() { bucket.Finalizers = nil })
		t.await(claim, "Provisioned=False/BucketGone")
		t.gone(bucket)
		restored := t.staticBucket(bucket.Status.BucketID, "data")
		restored.Name = bucket.Name
		t.create(restored)
		t.await(claim, "Provisioned=True")
		t.ready(claim)
	}},
	{"an annotation overrides a parameter, and a bad one is named", func(t tenant) {
		claim, _ := t.pair(del, parameters{"tags": "team=a"}, nil)
		bucket := t.bucketOf(claim)
		tagged := func(want string) {
			t.eventually(func() error {
				t.read(bucket)
				tags, err := t.MinIO.Client.GetBucketTagging(t.Context(), bucket.Status.BucketID)
				if err == nil && (tags.ToMap()["team"] != want || len(bucket.Status.Overrides) != len(bucket.Annotations)) {
					err = fmt.Errorf("tags are %v, and status.overrides is %v", tags, bucket.Status.Overrides)
				}
				return err
			})
		}
		t.annotate(bucket, "override.cistern.dev/tags", "team=b")
		tagged("b")
		t.annotate(bucket, "override.cistern.dev/qouta", "1Gi")
		t.await(claim, "Ready=True/DriverRefused", "qouta")
		if t.read(bucket); !cmp.Equal(bucket.Status.Overrides, parameters{"tags": "team=b"}) {
			t.Errorf("status.overrides is %v", bucket.Status.Overrides)
		}
		t.edit(bucket, func() { bucket.Annotations = nil })
		t.await(claim, "Ready=True/Provisioned")
		tagged("a")
	}},
}
