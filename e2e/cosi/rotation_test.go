package cosi

import (
	"fmt"
	"time"

	"github.com/minio/minio-go/v7"

	cosiapi "github.com/cistern-storage/cistern/api/objectstorage/v1alpha2"
	"github.com/cistern-storage/cistern/e2e/stack"
)

func awaitKeys(t tenant, access *cosiapi.BucketAccess, oldest, newest int64) {
	t.Helper()
	t.eventually(func() error {
		t.read(access)
		if keys := access.Status.Keys; keys.IssuedAt == nil || keys.OldestGeneration != oldest || keys.Generation != newest {
			return fmt.Errorf("keys are %+v; want %d to %d", keys, oldest, newest)
		}
		return nil
	})
}

var rotationScenarios = []scenario{
	{"through the overlap both keys work, and revoking removes both", func(t tenant) {
		access := t.access("app", "a", "b")
		t.create(t.bucketClass(del, nil), t.accessClass(nil), t.claim("a"), t.claim("b"), access)
		t.ready(access)
		apps := []*stack.App{t.app("app-a"), t.app("app-b")}
		t.annotate(access, cosiapi.AnnotationRotate, "1")
		awaitKeys(t, access, 0, 1)
		if keys := access.Status.Keys; keys.OverlapEndsAt.Sub(keys.IssuedAt.Time) != time.Hour {
			t.Errorf("keys are %+v; want an overlap of an hour", keys)
		}
		apps = append(apps, t.app("app-a"), t.app("app-b"))
		key := func(i int) string { return string(apps[i].Secret.Data["AWS_SECRET_ACCESS_KEY"]) }
		if key(2) == key(0) || key(2) != key(3) {
			t.Error("the Secrets do not both hold one new key")
		}
		for _, app := range apps {
			t.works(app)
		}
		t.remove(access)
		for _, app := range apps {
			t.refused(app)
		}
		t.identities(access, 0)
	}},
	{"after the overlap the old key stops, and a request made during it follows", func(t tenant) {
		_, access := t.pair(del, nil, parameters{"rotationOverlap": "1s"})
		first := t.app("app-data")
		t.annotate(access, cosiapi.AnnotationRotate, "1")
		t.await(access, "Ready=True", "with key 1")
		t.annotate(access, cosiapi.AnnotationRotate, "2")
		awaitKeys(t, access, 2, 2)
		t.refused(first)
		t.works(t.app("app-data"))
		t.identities(access, 1)
	}},
	{"revoking removes both keys even if the driver's record is lost", func(t tenant) {
		_, access := t.pair(del, nil, nil)
		t.annotate(access, cosiapi.AnnotationRotate, "1")
		awaitKeys(t, access, 0, 1)
		t.must(t.MinIO.Client.RemoveObject(t.Context(), "cistern-state", "accounts/"+access.Status.AccountID, minio.RemoveObjectOptions{}))
		t.remove(access)
		t.identities(access, 0)
	}},
	{"rotateEvery rotates by itself", func(t tenant) {
		_, access := t.pair(del, nil, parameters{"rotateEvery": "2s", "rotationOverlap": "1s"})
		first := t.app("app-data")
		generation := access.Status.Keys.Generation
		t.eventually(func() error {
			if t.read(access); access.Status.Keys.OldestGeneration < generation+2 {
				return fmt.Errorf("keys are %+v", access.Status.Keys)
			}
			return nil
		})
		t.refused(first)
		t.remove(access)
		t.identities(access, 0)
	}},
	{"the overlap starts only when every Secret is written", func(t tenant) {
		access := t.access("app", "a", "b")
		t.create(t.bucketClass(del, nil), t.accessClass(parameters{"rotationOverlap": "1s"}), t.claim("a"), t.claim("b"), access)
		t.ready(access)
		old, ours, foreign := t.app("app-a"), t.secret("app-a"), t.secret("app-a")
		t.edit(ours, func() { ours.Finalizers = nil })
		t.remove(ours)
		t.create(foreign)
		t.annotate(access, cosiapi.AnnotationRotate, "1")
		t.await(access, "Ready=False/SecretConflict")
		if keys := access.Status.Keys; keys.Generation != 1 || keys.IssuedAt != nil || keys.OverlapEndsAt != nil {
			t.Errorf("keys are %+v", keys)
		}
		t.works(old)
		t.works(t.app("app-b"))
		t.delete(foreign)
		awaitKeys(t, access, 1, 1)
		t.refused(old)
	}},
}
