package cosi

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	cosiapi "github.com/cistern-storage/cistern/api/objectstorage/v1alpha2"
)

// inOrder deletes the access (a), its Secret (s), the claim (c) and the Bucket (b).
func inOrder(order string, policy cosiapi.DeletionPolicy) scenario {
	return scenario{fmt.Sprintf("deleting in order %s under %s", order, policy), func(t tenant) {
		claim, access := t.pair(policy, parameters{"deleteContents": "true"}, nil)
		app, bucket := t.app("app-data"), t.bucketOf(claim)
		t.works(app)
		granted := true
		for _, letter := range order {
			object := map[rune]client.Object{'a': access, 's': app.Secret, 'c': claim, 'b': bucket}[letter]
			t.must(client.IgnoreNotFound(t.Client.Delete(t.Context(), object)))
			switch {
			case letter == 'a':
				t.gone(access, app.Secret)
				t.refused(app)
				granted = false
			case letter == 'c' && granted:
				t.await(claim, "Ready=False/InUse", "app")
			case letter == 'b' && granted:
				t.await(bucket, "Ready=True/DeletionBlocked", "data")
			}
			if granted {
				t.holds(app, t.ns)
			}
		}
		t.gone(claim, bucket)
		t.identities(access, 0)
		t.onBackEnd(app.Bucket, policy == retain)
	}}
}

var deletionScenarios = []scenario{
	inOrder("ac", del), inOrder("sca", del), inOrder("abc", del), inOrder("bca", del), inOrder("bac", del), inOrder("cba", del),
	inOrder("acb", retain), inOrder("bsca", retain), inOrder("cab", retain),
	{"a claim is held until its last access goes, and takes no new one", func(t tenant) {
		claim, first := t.pair(del, nil, nil)
		second, late := t.access("second", "data"), t.access("late", "data")
		t.create(second)
		t.ready(second)
		t.eventually(func() error { return hasReferences(t, claim, true) })
		t.delete(claim)
		t.create(late)
		t.await(late, "Ready=False/BucketClaimDeleting")
		t.remove(first)
		t.await(claim, "Ready=False/InUse", "are: second")
		t.remove(second)
		t.gone(claim)
	}},
	{"a claim that no access names says so", func(t tenant) {
		claim, access := t.pair(del, nil, nil)
		t.eventually(func() error { return hasReferences(t, claim, true) })
		t.remove(access)
		t.await(claim, "Unused=True")
		t.must(hasReferences(t, claim, false))
	}},
	{"a retained Bucket outlives its claim, and its data goes only if the policy is changed", func(t tenant) {
		claim, access := t.pair(retain, nil, nil)
		bucket := t.bucketOf(claim)
		t.remove(access, claim)
		t.await(bucket, "Ready=True/Released")
		t.onBackEnd(bucket.Status.BucketID, true)
		t.edit(bucket, func() { bucket.Spec.DeletionPolicy = del })
		t.remove(bucket)
		t.onBackEnd(bucket.Status.BucketID, false)
	}},
	{"a Bucket that was never bound goes without its data", func(t tenant) {
		bucket := t.staticBucket("", "data")
		bucket.Spec.DeletionPolicy = del
		t.create(bucket)
		t.ready(bucket)
		t.remove(bucket)
		t.onBackEnd(bucket.Status.BucketID, true)
	}},
	{"a bucket with objects stays until an administrator lets them go", func(t tenant) {
		claim, access := t.pair(del, nil, nil)
		t.works(t.app("app-data"))
		bucket := t.bucketOf(claim)
		t.remove(access, claim)
		t.await(bucket, "Ready=False/DeletionBlocked", "not empty", "deleteContents", "Retain")
		t.onBackEnd(bucket.Status.BucketID, true)
		t.annotate(bucket, "override.cistern.dev/deleteContents", "true")
		t.gone(bucket)
		t.onBackEnd(bucket.Status.BucketID, false)
	}},
	{"a blocked deletion can be turned into Retain", func(t tenant) {
		claim, access := t.pair(del, nil, nil)
		t.works(t.app("app-data"))
		bucket := t.bucketOf(claim)
		t.remove(access, claim)
		t.await(bucket, "Ready=False/DeletionBlocked")
		t.edit(bucket, func() { bucket.Spec.DeletionPolicy = retain })
		t.gone(bucket)
		t.onBackEnd(bucket.Status.BucketID, true)
	}},
	{"deleting a namespace leaves no user, policy or bucket", func(t tenant) {
		claim, access := t.pair(del, nil, nil)
		bucket := t.bucketOf(claim)
		t.create(t.access("waiting", "missing"))
		t.remove(t.namespace())
		t.gone(bucket)
		t.identities(access, 0)
		t.onBackEnd(bucket.Status.BucketID, false)
	}},
	{"classes can go before what was made from them", func(t tenant) {
		claim, access := t.pair(del, nil, nil)
		bucket := t.bucketOf(claim)
		t.remove(t.bucketClass(del, nil), t.accessClass(nil), access, claim)
		t.gone(bucket)
		t.identities(access, 0)
	}},
	{"a copied cleanup annotation does not skip the revocation", func(t tenant) {
		access := t.access("app", "data")
		access.Annotations = map[string]string{cosiapi.AnnotationCleanupFinished: "true"}
		t.create(t.bucketClass(del, nil), t.accessClass(nil), t.claim("data"), access)
		t.ready(access)
		t.identities(access, 1)
		t.remove(access)
		t.identities(access, 0)
	}},
}

func hasReferences(t tenant, claim *cosiapi.BucketClaim, want bool) error {
	if t.read(claim); metav1.HasAnnotation(claim.ObjectMeta, cosiapi.AnnotationHasAccessReferences) != want {
		return fmt.Errorf("the claim's annotations are %v", claim.Annotations)
	}
	return nil
}
