package cosi

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	cosiapi "github.com/cistern-storage/cistern/api/objectstorage/v1alpha2"
	"github.com/cistern-storage/cistern/e2e/stack"
	"github.com/cistern-storage/cistern/internal/testbed/program"
)

type parameters = map[string]string

// tenant is one test's namespace. Its classes have the namespace's name.
type tenant struct {
	testing.TB
	*stack.Stack
	ns     string
	driver string
}

// scenario is a test that can share a stack with others.
type scenario struct {
	name string
	run  func(tenant)
}

func runAll(t *testing.T, s *stack.Stack, driver string, scenarios ...[]scenario) {
	for _, sc := range slices.Concat(scenarios...) {
		t.Run(sc.name, func(t *testing.T) {
			t.Parallel()
			sc.run(newTenant(t, s, driver))
		})
	}
}

func newTenant(tb testing.TB, s *stack.Stack, driver string) tenant {
	t := tenant{TB: tb, Stack: s, ns: "t" + strings.ToLower(rand.Text()[:10]), driver: driver}
	t.create(t.namespace())
	return t
}

func (t tenant) another() tenant { return newTenant(t.TB, t.Stack, t.driver) }

func (t tenant) namespace() *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: t.ns}}
}

func (t tenant) must(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (t tenant) create(objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		t.must(t.Client.Create(t.Context(), object))
	}
}

func (t tenant) delete(objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		t.must(t.Client.Delete(t.Context(), object))
	}
}

func (t tenant) read(object client.Object) {
	t.Helper()
	t.must(t.Client.Get(t.Context(), client.ObjectKeyFromObject(object), object))
}

// edit applies change to the latest state of object.
func (t tenant) edit(object client.Object, change func()) {
	t.Helper()
	t.must(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		t.read(object)
		change()
		return t.Client.Update(t.Context(), object)
	}))
}

func (t tenant) annotate(object client.Object, key, value string) {
	t.Helper()
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, key, value)
	t.must(t.Client.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, patch)))
}

// nudge has the provisioner check an object now.
func (t tenant) nudge(object client.Object) { t.annotate(object, "example.com/nudge", rand.Text()) }

func (t tenant) eventually(check func() error) {
	t.Helper()
	t.must(program.Poll(t.Context(), func(context.Context) error { return check() }))
}

func (t tenant) ready(objects ...stack.Conditioned) {
	t.Helper()
	for _, object := range objects {
		t.must(stack.AwaitReady(t.Context(), t.Client, object))
	}
}

func (t tenant) gone(objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		t.must(stack.AwaitGone(t.Context(), t.Client, object))
	}
}

func (t tenant) remove(objects ...client.Object) {
	t.Helper()
	t.delete(objects...)
	t.gone(objects...)
}

// await waits for a condition in the form "Ready=False/Reason", whose message holds all of words.
func (t tenant) await(object stack.Conditioned, want string, words ...string) {
	t.Helper()
	conditionType, _, _ := strings.Cut(want, "=")
	t.eventually(func() error {
		t.read(object)
		c := meta.FindStatusCondition(*object.Conditions(), conditionType)
		if c == nil || !strings.HasPrefix(fmt.Sprintf("%s=%s/%s", c.Type, c.Status, c.Reason), want) ||
			slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(c.Message, word) }) {
			return fmt.Errorf("%T %s: want %s with %q, have %+v", object, object.GetName(), want, words, c)
		}
		return nil
	})
}

func (t tenant) bucketClass(policy cosiapi.DeletionPolicy, p parameters) *cosiapi.BucketClass {
	return stack.BucketClass(t.ns, t.driver, policy, p)
}

func (t tenant) accessClass(p parameters) *cosiapi.BucketAccessClass {
	return stack.AccessClass(t.ns, t.driver, p)
}

func (t tenant) claim(name string) *cosiapi.BucketClaim { return stack.Claim(t.ns, name, t.ns) }

func (t tenant) access(name string, claims ...string) *cosiapi.BucketAccess {
	return stack.Access(t.ns, name, t.ns, claims...)
}

// staticBucket offers an existing bucket to a claim of this tenant.
func (t tenant) staticBucket(id, claim string) *cosiapi.Bucket {
	return &cosiapi.Bucket{
		ObjectMeta: metav1.ObjectMeta{Name: t.ns + "-" + claim},
		Spec: cosiapi.BucketSpec{
			DriverName: t.driver, DeletionPolicy: cosiapi.DeletionPolicyRetain, ExistingBucketID: id,
			BucketClaimRef: cosiapi.BucketClaimReference{Namespace: t.ns, Name: claim},
		},
	}
}

func (t tenant) claimOn(bucket *cosiapi.Bucket, name string) *cosiapi.BucketClaim {
	claim := t.claim(name)
	claim.Spec = cosiapi.BucketClaimSpec{ExistingBucketName: bucket.Name}
	return claim
}

// pair makes both classes, the claim "data" and the access "app", whose Secret is "app-data".
func (t tenant) pair(policy cosiapi.DeletionPolicy, bucket, access parameters) (*cosiapi.BucketClaim, *cosiapi.BucketAccess) {
	t.Helper()
	c, a := t.claim("data"), t.access("app", "data")
	t.create(t.bucketClass(policy, bucket), t.accessClass(access), c, a)
	t.ready(c, a)
	return c, a
}

func (t tenant) bucketOf(claim *cosiapi.BucketClaim) *cosiapi.Bucket {
	t.Helper()
	bucket := &cosiapi.Bucket{ObjectMeta: metav1.ObjectMeta{Name: claim.Status.BoundBucketName}}
	t.read(bucket)
	return bucket
}

func (t tenant) secret(name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: t.ns, Name: name}}
}

func (t tenant) app(secret string) *stack.App {
	t.Helper()
	app, err := stack.NewApp(t.Context(), t.Client, t.ns, secret)
	t.must(err)
	return app
}

func (t tenant) works(app *stack.App) {
	t.Helper()
	t.must(app.Put(t.Context(), "object", t.ns))
	t.holds(app, t.ns)
}

func (t tenant) holds(app *stack.App, want string) {
	t.Helper()
	if got, err := app.Get(t.Context(), "object"); err != nil || got != want {
		t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

func (t tenant) refused(app *stack.App) {
	t.Helper()
	if err := app.Put(t.Context(), "object", "refused"); !stack.IsRefused(err) {
		t.Fatalf("a write that must be refused gave %v", err)
	}
}

func (t tenant) onBackEnd(bucket string, want bool) {
	t.Helper()
	if exists, err := t.MinIO.Client.BucketExists(t.Context(), bucket); err != nil || exists != want {
		t.Fatalf("bucket %s exists: %t, %v; want %t", bucket, exists, err, want)
	}
}

func (t tenant) loseBucket(name string) {
	t.Helper()
	t.must(t.MinIO.Client.RemoveBucketWithOptions(t.Context(), name, minio.RemoveBucketOptions{ForceDelete: true}))
}

// identities asserts how many users the access has on MinIO, and as many policies.
func (t tenant) identities(access *cosiapi.BucketAccess, want int) {
	t.Helper()
	for _, list := range []func() ([]string, error){t.MinIO.Users, t.MinIO.Policies} {
		names, err := list()
		t.must(err)
		names = slices.DeleteFunc(names, func(name string) bool { return !strings.Contains(name, string(access.UID)) })
		if len(names) != want {
			t.Fatalf("MinIO has %q for the access; want %d", names, want)
		}
	}
}
