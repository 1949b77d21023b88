//go:build e2e

package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	cosiapi "github.com/cistern-storage/cistern/api/objectstorage/v1alpha2"
	"github.com/cistern-storage/cistern/e2e/stack"
	"github.com/cistern-storage/cistern/internal/testbed/program"
)

// burst is how many pairs are in flight when a leader is killed.
const burst = 10

// tenant is a namespace whose keys and data must outlast whatever befalls Cistern.
type tenant struct {
	namespace string
	pairs     int
	apps      map[string]*stack.App
}

// This test disturbs Cistern and counts all that MinIO holds, so it runs alone.
func TestKeysAndDataOutlastFailoverUpgradeAndUninstall(t *testing.T) {
	ctx := t.Context()
	before, err := takeInventory(ctx)
	check(t, err)
	n := &tenant{namespace: newNamespace(t, "lifecycle"), apps: map[string]*stack.App{}}
	n.request(t, 2)
	n.verify(t, before)

	step := func(name string, disturb func(*testing.T)) {
		t.Helper()
		if !t.Run(name, func(t *testing.T) { disturb(t); n.verify(t, before) }) {
			t.FailNow()
		}
	}
	for _, deployment := range []string{"cistern-controller", "cistern-provisioner-minio"} {
		step("killing the leader of "+deployment, func(t *testing.T) { n.killLeader(t, deployment) })
	}
	step("helm upgrade", func(t *testing.T) {
		old := leader(t, "cistern-provisioner-minio")
		check(t, cluster.Install(ctx, append(slices.Clone(values), "logLevel=debug")...))
		check(t, stack.AwaitGone(ctx, cluster.Client, old))
		n.regrant(t)
	})
	step("helm uninstall, then install", func(t *testing.T) {
		_, err := cluster.Helm(ctx, "uninstall", "cistern", "--namespace="+stack.Namespace, "--wait", "--cascade=foreground")
		check(t, err)
		n.verify(t, before)
		check(t, cluster.Install(ctx, values...))
		n.regrant(t)
	})

	t.Run("deleting the namespace leaves nothing", func(t *testing.T) {
		deleteNamespace(t, n.namespace)
		check(t, program.Poll(ctx, func(ctx context.Context) error {
			after, err := takeInventory(ctx)
			if diff := cmp.Diff(before, after); err == nil && diff != "" {
				return fmt.Errorf("MinIO before and after:\n%s", diff)
			}
			return err
		}))
		for name, app := range n.apps {
			if _, err := app.Get(ctx, "name"); !stack.IsRefused(err) {
				t.Errorf("the key of %s: %v, want 403", name, err)
			}
		}
	})
}

func pairName(i int) string { return fmt.Sprint("pair-", i) }

func (n *tenant) request(t *testing.T, count int) {
	t.Helper()
	for range count {
		check(t, createPair(t.Context(), cluster.Client, n.namespace, pairName(n.pairs)))
		n.pairs++
	}
}

// verify waits for every pair, and checks that each has the key and data that
// it first had, and that MinIO gained nothing else.
func (n *tenant) verify(t *testing.T, before inventory) {
	t.Helper()
	for i := range n.pairs {
		name := pairName(i)
		app := awaitApp(t, n.namespace, name)
		if first, seen := n.apps[name]; !seen {
			n.apps[name] = app
			check(t, app.Put(t.Context(), "name", name))
		} else if !cmp.Equal(first.Secret.Data, app.Secret.Data) {
			t.Errorf("the Secret %s changed", name)
		}
		if got, err := app.Get(t.Context(), "name"); got != name {
			t.Errorf("the bucket of %s holds %q, %v", name, got, err)
		}
	}
	now, err := takeInventory(t.Context())
	check(t, err)
	gained := []int{len(now.Buckets) - len(before.Buckets), len(now.Users) - len(before.Users), len(now.Policies) - len(before.Policies)}
	if slices.ContainsFunc(gained, func(count int) bool { return count != n.pairs }) {
		t.Errorf("MinIO gained %v buckets, users and policies, want %d of each", gained, n.pairs)
	}
}

// killLeader ends a leader's Pod between two bursts of requests, so that its
// successor inherits work both begun and untouched.
func (n *tenant) killLeader(t *testing.T, deployment string) {
	t.Helper()
	victim := leader(t, deployment)
	n.request(t, burst)
	check(t, cluster.Client.Delete(t.Context(), victim, client.GracePeriodSeconds(0)))
	n.request(t, burst)
	// The Pod is gone, so whichever one is found next is a successor.
	t.Logf("%s took over from %s", leader(t, deployment).Name, victim.Name)
}

// leader waits until a live Pod of a Deployment holds a leader's Lease.
func leader(t *testing.T, deployment string) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{}
	check(t, program.Poll(t.Context(), func(ctx context.Context) error {
		leases := &coordinationv1.LeaseList{}
		if err := cluster.Client.List(ctx, leases, client.InNamespace(stack.Namespace)); err != nil {
			return err
		}
		for _, lease := range leases.Items {
			// A leader's identity is its host name, "_" and a random ID.
			name, _, elected := strings.Cut(ptr.Deref(lease.Spec.HolderIdentity, ""), "_")
			if elected && strings.HasPrefix(name, deployment+"-") {
				return cluster.Client.Get(ctx, client.ObjectKey{Namespace: stack.Namespace, Name: name}, pod)
			}
		}
		return fmt.Errorf("no Pod of %s holds a Lease", deployment)
	}))
	return pod
}

// regrant empties a Secret and waits for its repair, which works only if the
// driver still has the key that sealed its records.
func (n *tenant) regrant(t *testing.T) {
	t.Helper()
	ctx, name := t.Context(), pairName(0)
	secret, access := &corev1.Secret{ObjectMeta: named(n.namespace, name)}, &cosiapi.BucketAccess{ObjectMeta: named(n.namespace, name)}
	check(t, cluster.Client.Patch(ctx, secret, client.RawPatch(types.MergePatchType, []byte(`{"data":null}`))))
	// Secrets are not watched; any change to the access stands in for the next resync.
	touch := fmt.Appendf(nil, `{"metadata":{"annotations":{"touched":%q}}}`, secret.ResourceVersion)
	check(t, cluster.Client.Patch(ctx, access, client.RawPatch(types.MergePatchType, touch)))
	check(t, program.Poll(ctx, func(ctx context.Context) error {
		err := cluster.Client.Get(ctx, client.ObjectKeyFromObject(secret), secret)
		if err == nil && len(secret.Data) == 0 {
			return errors.New("the emptied Secret has not been repaired")
		}
		return err
	}))
}
