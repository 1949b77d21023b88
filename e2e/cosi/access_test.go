package cosi

import (
	"fmt"
	"strings"

	cosiapi "github.com/cistern-storage/cistern/api/objectstorage/v1alpha2"
	"github.com/cistern-storage/cistern/e2e/stack"
)

// refusal checks that an access is refused, and then holds no claim.
func refusal(want string, change func(t tenant, class *cosiapi.BucketAccessClass, access *cosiapi.BucketAccess)) func(tenant) {
	return func(t tenant) {
		class, a, b, access := t.accessClass(nil), t.claim("a"), t.claim("b"), t.access("app", "a", "b")
		change(t, class, access)
		t.create(t.bucketClass(del, nil), class, a, b, access)
		t.await(access, "ResourcesValidated=False/"+want)
		if access.Status.DriverName != "" || len(access.Finalizers) > 0 {
			t.Errorf("a refused access was handed off, or has a finalizer: %+v", access)
		}
		t.remove(a, b)
		t.identities(access, 0)
	}
}

var accessScenarios = []scenario{
	{"one key spans buckets, each with its own modes", func(t tenant) {
		_, _ = t.pair(del, nil, nil)
		t.works(t.app("app-data"))
		access := t.access("multi", "data", "out")
		access.Spec.BucketClaims[0].AccessModes.ObjectData = cosiapi.AccessModeReadOnly
		t.create(t.claim("out"), access)
		t.ready(access)
		in, out := t.app("multi-data"), t.app("multi-out")
		t.holds(in, t.ns)
		t.refused(in)
		t.works(out)
		if key := "AWS_SECRET_ACCESS_KEY"; string(in.Secret.Data[key]) != string(out.Secret.Data[key]) {
			t.Error("the Secrets hold different keys")
		}
		stranger := t.app("app-data")
		stranger.Bucket = out.Bucket
		t.refused(stranger)
	}},
	{"one access serves 128 buckets with 63-character names", func(t tenant) {
		t.create(t.bucketClass(del, parameters{"namePrefix": strings.Repeat("p", 24)}), t.accessClass(nil))
		var claims []string
		for i := range 128 {
			claims = append(claims, fmt.Sprint("c", i))
			t.create(t.claim(claims[i]))
		}
		access := t.access("app", claims...)
		t.create(access)
		t.ready(access)
		for _, claim := range claims {
			app := t.app("app-" + claim)
			if t.must(app.Put(t.Context(), "object", "")); len(app.Bucket) != 63 {
				t.Fatalf("bucket %s has %d characters", app.Bucket, len(app.Bucket))
			}
		}
		t.remove(access)
		t.identities(access, 0)
	}},
	{"a single-bucket class refuses two", refusal("MultipleBucketsNotAllowed", func(_ tenant, class *cosiapi.BucketAccessClass, _ *cosiapi.BucketAccess) {
		class.Spec.MultiBucketAccess = ""
	})},
	{"a disallowed mode is refused", refusal("AccessModeNotAllowed", func(_ tenant, class *cosiapi.BucketAccessClass, access *cosiapi.BucketAccess) {
		class.Spec.DisallowedBucketAccessModes = &cosiapi.DisallowedBucketAccessModes{BucketMetadata: []cosiapi.AccessMode{cosiapi.AccessModeWriteOnly}}
		access.Spec.BucketClaims[1].AccessModes.BucketMetadata = cosiapi.AccessModeWriteOnly
	})},
	{"a bucket of another driver is refused", refusal("DriverMismatch", func(_ tenant, class *cosiapi.BucketAccessClass, _ *cosiapi.BucketAccess) {
		class.Spec.DriverName = "other.example.com"
	})},
	{"a protocol that the bucket lacks is refused", refusal("ProtocolNotOffered", func(_ tenant, _ *cosiapi.BucketAccessClass, access *cosiapi.BucketAccess) {
		access.Spec.Protocol = cosiapi.ProtocolGCS
	})},
	{"a keyless class needs a ServiceAccount", refusal("ServiceAccountRequired", func(_ tenant, class *cosiapi.BucketAccessClass, _ *cosiapi.BucketAccess) {
		class.Spec.AuthenticationType = cosiapi.AuthenticationTypeServiceAccount
	})},
	{"a misspelt or invalid access parameter is refused by name", func(t tenant) {
		t.create(t.bucketClass(del, nil), t.claim("data"))
		for name, value := range map[string]string{"rotateEvry": "24h", "rotationOverlap": "soon"} {
			class := stack.AccessClass(t.ns+strings.ToLower(name), t.driver, parameters{name: value})
			access := stack.Access(t.ns, "app", class.Name, "data")
			t.create(class, access)
			t.await(access, "Ready=False", name)
			t.identities(access, 0)
			t.remove(access)
		}
	}},
	{"a read-only Bucket lets another namespace read, and refuses write modes", func(t tenant) {
		_, _ = t.pair(del, nil, nil)
		owner, reader := t.app("app-data"), t.another()
		t.works(owner)
		shared := reader.staticBucket(owner.Bucket, "shared")
		shared.Annotations = map[string]string{cosiapi.AnnotationReadOnly: "true"}
		writes, reads := reader.access("writes", "shared"), reader.access("reads", "shared")
		reads.Spec.BucketClaims[0].AccessModes.ObjectData = cosiapi.AccessModeReadOnly
		t.create(shared, reader.accessClass(nil), reader.claimOn(shared, "shared"), writes, reads)
		t.await(writes, "Ready=False/BucketReadOnly")
		t.ready(reads)
		t.holds(reader.app("reads-shared"), t.ns)
	}},
}
