//go:build e2e

package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	cosiapi "github.com/cistern-storage/cistern/api/objectstorage/v1alpha2"
	"github.com/cistern-storage/cistern/e2e/stack"
	"github.com/cistern-storage/cistern/internal/testbed/program"
)

const (
	accountPrefix      = "system:serviceaccount:" + stack.Namespace + ":"
	controller         = accountPrefix + "cistern-controller"
	provisioner        = accountPrefix + "cistern-provisioner-" + stack.DriverName
	privateProvisioner = accountPrefix + "cistern-provisioner-" + privateDriver
)

func as(t *testing.T, user string) client.Client {
	t.Helper()
	config := rest.CopyConfig(cluster.Config)
	config.Impersonate.UserName = user
	c, err := client.New(config, client.Options{Scheme: cluster.Client.Scheme(), Mapper: cluster.Client.RESTMapper()})
	check(t, err)
	return c
}

// may asks the API server about an action of the form "VERB RESOURCE[/SUBRESOURCE][.GROUP]".
func may(ctx context.Context, user, namespace, action string) (bool, error) {
	verb, resource, _ := strings.Cut(action, " ")
	resource, group, _ := strings.Cut(resource, ".")
	resource, subresource, _ := strings.Cut(resource, "/")
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user,
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: namespace, Verb: verb, Group: group, Resource: resource, Subresource: subresource,
		},
	}}
	err := cluster.Client.Create(ctx, review)
	return review.Status.Allowed, err
}

// bind gives a user one of Kubernetes' built-in roles in a namespace.
func bind(t *testing.T, user, role, namespace string) {
	t.Helper()
	check(t, cluster.Client.Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: named(namespace, user),
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
	}))
	check(t, program.Poll(t.Context(), func(ctx context.Context) error {
		allowed, err := may(ctx, user, namespace, "list bucketclaims.objectstorage.k8s.io")
		if err == nil && !allowed {
			return fmt.Errorf("%s cannot list claims with the role %s", user, role)
		}
		return err
	}))
}

func TestRights(t *testing.T) {
	t.Parallel()
	ctx, home := t.Context(), newNamespace(t, "rights")
	bind(t, "viewer", "view", home)
	bind(t, "developer", "edit", home)
	bind(t, "owner", "admin", home)
	check(t, createPair(ctx, as(t, "developer"), home, "mine"))
	mine := awaitApp(t, home, "mine")

	t.Run("roles", func(t *testing.T) { testRoles(t, home) })
	t.Run("the provisioners' policy", func(t *testing.T) { testProvisionerPolicy(t, mine.Secret) })
	t.Run("the tenants' policy", func(t *testing.T) { testTenantPolicy(t, home) })
	t.Run("a tenant cannot reach another's bucket", func(t *testing.T) { testIsolation(t, mine) })
	t.Run("the driver has no token", testDriverHasNoToken)
}

func testRoles(t *testing.T, home string) {
	const g = ".objectstorage.k8s.io"
	readSecrets := []string{"get secrets", "list secrets", "watch secrets", "patch secrets", "deletecollection secrets"}
	tenantLimits := []string{
		"update bucketclaims/status" + g, "patch bucketclaims/status" + g, "update bucketaccesses/status" + g, "patch bucketaccesses/status" + g,
		"get buckets" + g, "create buckets" + g, "patch buckets" + g, "delete buckets" + g, "create bucketclasses" + g, "patch bucketaccessclasses" + g,
	}
	for _, test := range []struct {
		user             string
		allowed, refused []string
	}{
		{controller, []string{"create buckets" + g}, slices.Concat(readSecrets, []string{
			"create secrets", "update secrets", "delete secrets", "create pods", "create bucketaccesses" + g, "delete bucketclaims" + g, "update bucketclasses" + g,
		})},
		{provisioner, []string{"create secrets", "update secrets", "delete secrets"}, slices.Concat(readSecrets, []string{
			"get bucketclaims" + g, "list bucketclasses" + g, "list bucketaccessclasses" + g, "create buckets" + g, "delete buckets" + g,
			"create bucketaccesses" + g, "delete bucketaccesses" + g, "create pods", "update leases.coordination.k8s.io",
		})},
		{"viewer", []string{"watch bucketaccesses" + g}, slices.Concat(tenantLimits, []string{"get secrets", "create bucketclaims" + g, "delete bucketaccesses" + g})},
		{"developer", []string{"create bucketclaims" + g, "delete bucketaccesses" + g}, tenantLimits},
		{"owner", []string{"create bucketclaims" + g, "delete bucketaccesses" + g}, tenantLimits},
	} {
		for _, action := range slices.Concat(test.allowed, test.refused) {
			got, err := may(t.Context(), test.user, home, action)
			check(t, err)
			if want := slices.Contains(test.allowed, action); got != want {
				t.Errorf("%s may %s: %v, want %v", test.user, action, got, want)
			}
		}
	}
	if allowed, err := may(t.Context(), accountPrefix+"cistern-driver-key", stack.Namespace, "create secrets"); allowed || err != nil {
		t.Errorf("the install hook's right outlived it: %v, %v", allowed, err)
	}
}

// expect checks that an admission policy refused a request with the given
// words or, if there are none, that the request went through.
func expect(t *testing.T, request string, err error, refusal string) {
	t.Helper()
	if refusal == "" && err != nil {
		t.Errorf("%s: %v, want it allowed", request, err)
	}
	if refusal != "" && (!apierrors.IsForbidden(err) || !strings.Contains(err.Error(), refusal)) {
		t.Errorf("%s: %v, want Forbidden with %q", request, err, refusal)
	}
}

// tryUpdate reads an object as the administrator, edits it, and has c try a dry run of the update.
func tryUpdate(ctx context.Context, c client.Client, object client.Object, edit func(client.Object)) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		fresh := object.DeepCopyObject().(client.Object)
		if err := cluster.Client.Get(ctx, client.ObjectKeyFromObject(object), fresh); err != nil {
			return err
		}
		original := fresh.DeepCopyObject().(client.Object)
		edit(fresh)
		if _, isSecret := fresh.(*corev1.Secret); isSecret {
			return c.Update(ctx, fresh, client.DryRunAll)
		}
		return c.Patch(ctx, fresh, client.MergeFrom(original), client.DryRunAll)
	})
}

func label(key, value string) func(client.Object) {
	return func(o client.Object) { o.SetLabels(labels.Merge(o.GetLabels(), labels.Set{key: value})) }
}

func annotate(key, value string) func(client.Object) {
	return func(o client.Object) { o.SetAnnotations(labels.Merge(o.GetAnnotations(), labels.Set{key: value})) }
}

func testProvisionerPolicy(t *testing.T, granted *corev1.Secret) {
	const notItsOwn = "may touch only the Opaque Secrets"
	ctx, home := t.Context(), granted.Namespace
	ours, other := as(t, provisioner), as(t, privateProvisioner)
	foreign := &corev1.Secret{ObjectMeta: named(home, "database"), StringData: map[string]string{"password": "not for provisioners"}}
	check(t, cluster.Client.Create(ctx, foreign))
	claimAsOwn := func(o client.Object) { o.SetLabels(granted.Labels) }
	orphan := client.PropagationPolicy(metav1.DeletePropagationOrphan)

	expect(t, "updating its own Secret", tryUpdate(ctx, ours, granted, label("a", "b")), "")
	expect(t, "deleting its own Secret", ours.Delete(ctx, granted, client.DryRunAll, orphan), "")
	expect(t, "updating another Secret", tryUpdate(ctx, ours, foreign, label("a", "b")), notItsOwn)
	expect(t, "labelling another Secret as its own", tryUpdate(ctx, ours, foreign, claimAsOwn), notItsOwn)
	expect(t, "deleting another Secret", ours.Delete(ctx, foreign, client.DryRunAll, orphan), notItsOwn)
	expect(t, "deleting another driver's Secret", other.Delete(ctx, granted, client.DryRunAll, orphan), notItsOwn)
	expect(t, "moving its Secret to another access", tryUpdate(ctx, ours, granted, label(cosiapi.LabelAccessUID, "x")), "to another access")
	expect(t, "creating an unlabelled Secret", ours.Create(ctx, &corev1.Secret{ObjectMeta: named(home, "new")}, client.DryRunAll), notItsOwn)
	token := &corev1.Secret{ObjectMeta: named(home, "token"), Type: corev1.SecretTypeServiceAccountToken}
	claimAsOwn(token)
	annotate(corev1.ServiceAccountNameKey, "default")(token)
	expect(t, "creating a token Secret", ours.Create(ctx, token, client.DryRunAll), notItsOwn)

	access := &cosiapi.BucketAccess{}
	check(t, cluster.Client.Get(ctx, client.ObjectKeyFromObject(granted), access))
	bucket := &cosiapi.Bucket{ObjectMeta: named("", access.Status.AccessedBuckets[0].BucketName)}
	expect(t, "changing its own Bucket", tryUpdate(ctx, ours, bucket, label("a", "b")), "")
	expect(t, "changing another driver's Bucket", tryUpdate(ctx, other, bucket, label("a", "b")), "Buckets of its own driver")
	expect(t, "changing another driver's access", tryUpdate(ctx, other, access, label("a", "b")), "handed to its driver")
}

func testTenantPolicy(t *testing.T, home string) {
	const finalizer, annotations, ourLabels = "remove the finalizer", "change annotations", "change the labels"
	ctx, owner := t.Context(), as(t, "owner")
	claim := &cosiapi.BucketClaim{ObjectMeta: named(home, "mine")}
	access := &cosiapi.BucketAccess{ObjectMeta: named(home, "mine")}
	secret := &corev1.Secret{ObjectMeta: named(home, "mine")}
	release := func(o client.Object) { o.SetFinalizers(nil) }
	for _, test := range []struct {
		name    string
		object  client.Object
		edit    func(client.Object)
		refusal string
	}{
		{"labelling a claim", claim, label("team", "a"), ""},
		{"labelling a Secret", secret, label("team", "a"), ""},
		{"asking for a rotation", access, annotate(cosiapi.AnnotationRotate, "now"), ""},
		{"releasing a claim", claim, release, finalizer},
		{"releasing an access", access, release, finalizer},
		{"releasing a Secret", secret, release, finalizer},
		{"calling the cleanup done", access, annotate(cosiapi.AnnotationCleanupFinished, ""), annotations},
		{"dropping a claim's annotations", claim, func(o client.Object) { o.SetAnnotations(nil) }, annotations},
		{"giving a Secret to another driver", secret, label(cosiapi.LabelDriver, privateDriver), ourLabels},
		{"dropping a Secret's labels", secret, func(o client.Object) { o.SetLabels(nil) }, ourLabels},
	} {
		expect(t, test.name, tryUpdate(ctx, owner, test.object, test.edit), test.refusal)
		expect(t, test.name+" as the cluster's administrator", tryUpdate(ctx, cluster.Client, test.object, test.edit), "")
	}

	check(t, cluster.Client.Get(ctx, client.ObjectKeyFromObject(access), access))
	forged := &cosiapi.BucketAccess{ObjectMeta: named(home, "forged"), Spec: access.Spec}
	annotate(cosiapi.AnnotationCleanupFinished, "")(forged)
	expect(t, "creating an access whose cleanup is done", owner.Create(ctx, forged, client.DryRunAll), annotations)
}

func testIsolation(t *testing.T, theirs *stack.App) {
	ctx, home := t.Context(), newNamespace(t, "neighbour")
	bind(t, "neighbour", "admin", home)
	neighbour := as(t, "neighbour")
	check(t, theirs.Put(ctx, "private", "data"))

	if err := neighbour.Get(ctx, client.ObjectKeyFromObject(theirs.Secret), &corev1.Secret{}); !apierrors.IsForbidden(err) {
		t.Errorf("reading their Secret: %v, want Forbidden", err)
	}

	check(t, createPair(ctx, neighbour, home, "mine"))
	app := awaitApp(t, home, "mine")
	check(t, app.Put(ctx, "own", "data"))
	app.Bucket = theirs.Bucket
	if _, err := app.Get(ctx, "private"); !stack.IsRefused(err) {
		t.Errorf("reading their bucket with one's own key: %v, want 403", err)
	}
	if err := app.Put(ctx, "private", "overwritten"); !stack.IsRefused(err) {
		t.Errorf("writing their bucket with one's own key: %v, want 403", err)
	}

	theirClaim := &cosiapi.BucketClaim{}
	check(t, cluster.Client.Get(ctx, client.ObjectKeyFromObject(theirs.Secret), theirClaim))
	second := &cosiapi.BucketClaim{ObjectMeta: named(home, "theirs"), Spec: cosiapi.BucketClaimSpec{ExistingBucketName: theirClaim.Status.BoundBucketName}}
	check(t, neighbour.Create(ctx, second))
	check(t, program.Poll(ctx, func(ctx context.Context) error {
		err := cluster.Client.Get(ctx, client.ObjectKeyFromObject(second), second)
		if err == nil && !meta.IsStatusConditionFalse(second.Status.Conditions, cosiapi.ConditionResourcesValidated) {
			return fmt.Errorf("a claim on their Bucket is not refused: %+v", second.Status)
		}
		return err
	}))
	if second.Status.BoundBucketName != "" {
		t.Errorf("a claim on their Bucket is bound to %s", second.Status.BoundBucketName)
	}
}

func testDriverHasNoToken(t *testing.T) {
	const tokenDir = "/var/run/secrets/kubernetes.io/serviceaccount"
	pods := &corev1.PodList{}
	check(t, cluster.Client.List(t.Context(), pods, client.InNamespace(stack.Namespace), client.MatchingLabels{"app.kubernetes.io/component": "provisioner"}))
	if len(pods.Items) < 4 {
		t.Fatalf("found %d provisioner Pods, want two for each of two back ends", len(pods.Items))
	}
	for _, pod := range pods.Items {
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			mounts := func(path string) bool {
				return slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == path })
			}
			if isDriver := container.Name == "driver"; mounts(tokenDir) == isDriver || mounts("/etc/cistern") != isDriver {
				t.Errorf("%s of %s mounts %v; only the provisioner may have a token, and only the driver keys", container.Name, pod.Name, container.VolumeMounts)
			}
		}
	}
}
