package cosi

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	cosiapi "github.com/cistern-storage/cistern/api/objectstorage/v1alpha2"
)

// restored waits until a Secret is live, protected and as it was.
func restored(t tenant, was *corev1.Secret) *corev1.Secret {
	t.Helper()
	secret := t.secret(was.Name)
	t.eventually(func() error {
		if err := t.Client.Get(t.Context(), client.ObjectKeyFromObject(secret), secret); err != nil {
			return err
		}
		if secret.DeletionTimestamp != nil || !slices.Contains(secret.Finalizers, cosiapi.Finalizer) || !cmp.Equal(secret.Data, was.Data) {
			return errors.New("the Secret is not restored")
		}
		return nil
	})
	return secret
}

func damaged(name string, damage func(t tenant, secret *corev1.Secret)) scenario {
	return scenario{"a Secret that was " + name + " comes back with the same keys", func(t tenant) {
		_, access := t.pair(del, nil, nil)
		was := t.app("app-data").Secret
		damage(t, was.DeepCopy())
		t.nudge(access)
		secret := restored(t, was)
		t.identities(access, 1)
		damage(t, secret)
		t.remove(access)
		t.gone(secret)
	}}
}

var secretScenarios = []scenario{
	damaged("deleted", func(t tenant, secret *corev1.Secret) { t.delete(secret) }),
	damaged("deleted by force", func(t tenant, secret *corev1.Secret) {
		t.delete(secret)
		t.must(client.IgnoreNotFound(t.Client.Patch(t.Context(), secret, client.RawPatch("application/merge-patch+json", []byte(`{"metadata":{"finalizers":null}}`)))))
	}),
	damaged("edited", func(t tenant, secret *corev1.Secret) {
		t.edit(secret, func() { secret.Data = map[string][]byte{"BUCKET_NAME": []byte("other"), "EXTRA": nil} })
	}),
	damaged("edited and made immutable", func(t tenant, secret *corev1.Secret) {
		t.edit(secret, func() { secret.Data["BUCKET_NAME"], secret.Immutable = []byte("other"), new(true) })
	}),
	{"other tools' labels and annotations stay on a repaired Secret", func(t tenant) {
		_, access := t.pair(del, nil, nil)
		was, secret := t.app("app-data").Secret, t.secret("app-data")
		t.edit(secret, func() { secret.Labels["team"], secret.Annotations["note"], secret.Data = "a", "b", nil })
		t.nudge(access)
		secret = restored(t, was)
		want := map[string]string{"note": "b", cosiapi.AnnotationAccessReference: t.ns + "/app", cosiapi.AnnotationClaimReference: t.ns + "/data"}
		if secret.Labels["team"] != "a" || !cmp.Equal(secret.Annotations, want) {
			t.Errorf("labels %v, annotations %v", secret.Labels, secret.Annotations)
		}
	}},
	{"a Secret of something else is left alone, also when the access is deleted", func(t tenant) {
		_, _ = t.pair(del, nil, nil)
		foreign := t.secret("foreign")
		foreign.StringData = map[string]string{"password": "mine"}
		t.create(foreign)
		for _, secret := range []*corev1.Secret{foreign, t.app("app-data").Secret} {
			access := t.access("second", "data")
			access.Spec.BucketClaims[0].AccessSecretName = secret.Name
			t.create(access)
			t.await(access, "Ready=False/SecretConflict", fmt.Sprintf("%q", secret.Name))
			t.remove(access)
			t.identities(access, 0)
			version := secret.ResourceVersion
			if t.read(secret); secret.ResourceVersion != version {
				t.Errorf("Secret %s was changed", secret.Name)
			}
		}
	}},
	{"a Secret that took the place of ours is left alone", func(t tenant) {
		_, access := t.pair(del, nil, nil)
		ours, foreign := t.secret("app-data"), t.secret("app-data")
		t.edit(ours, func() { ours.Finalizers = nil })
		t.remove(ours)
		t.create(foreign)
		t.nudge(access)
		t.await(access, "Ready=False/SecretConflict")
		t.remove(access)
		if t.read(foreign); foreign.DeletionTimestamp != nil || len(foreign.Data) > 0 {
			t.Errorf("the Secret was changed: %+v", foreign.ObjectMeta)
		}
	}},
	{"an access becomes ready once the Secret in its way is gone", func(t tenant) {
		foreign, access := t.secret("app-data"), t.access("app", "data")
		t.create(foreign, t.bucketClass(del, nil), t.accessClass(nil), t.claim("data"), access)
		t.await(access, "Ready=False/SecretConflict")
		t.delete(foreign)
		t.ready(access)
		t.works(t.app("app-data"))
	}},
	{"a class can add the BucketInfo of v1alpha1", func(t tenant) {
		_, _ = t.pair(del, nil, parameters{"legacyBucketInfo": "true"})
		data := t.app("app-data").Secret.Data
		var info struct {
			Spec struct {
				BucketName string            `json:"bucketName"`
				SecretS3   map[string]string `json:"secretS3"`
			} `json:"spec"`
		}
		t.must(json.Unmarshal(data["BucketInfo"], &info))
		want := map[string]string{
			"endpoint": t.MinIO.URL, "region": string(data["AWS_REGION"]),
			"accessKeyID": string(data["AWS_ACCESS_KEY_ID"]), "accessSecretKey": string(data["AWS_SECRET_ACCESS_KEY"]),
		}
		if info.Spec.BucketName != string(data["BUCKET_NAME"]) || !cmp.Equal(info.Spec.SecretS3, want) {
			t.Errorf("BucketInfo is %s", data["BucketInfo"])
		}
	}},
}
