package bucket

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	cosiapi "github.com/cistern-storage/cistern/api/objectstorage/v1alpha2"
)

// finder finds the Buckets that name a claim.
//
// Our watch may be behind, and a new, empty bucket in place of an adopted one is for
// good. But the API server can answer only by scanning all Buckets, which would make a
// burst of claims quadratic. So one answer also vouches for the claims that came before it.
type finder struct {
	cache, live              client.Reader
	claims, classes, buckets toolscache.Store

	mu sync.Mutex
	// awaited becomes reached when the cache has its Buckets.
	awaited *moment
	reached moment
}

// moment holds the resource versions of the cached claims and classes just before
// a list of Buckets, and that of the list. Versions compare only within a kind.
type moment struct{ claims, classes, buckets string }

func newFinder(ctx context.Context, informers cache.Cache, live client.Reader) (*finder, error) {
	var errs []error
	store := func(example client.Object) toolscache.Store {
		informer, err := informers.GetInformer(ctx, example)
		if shared, ok := informer.(toolscache.SharedInformer); ok {
			return shared.GetStore()
		}
		errs = append(errs, errors.Join(fmt.Errorf("no cache of %T", example), err))
		return nil
	}
	f := &finder{
		cache: informers, live: live,
		claims: store(&cosiapi.BucketClaim{}), classes: store(&cosiapi.BucketClass{}), buckets: store(&cosiapi.Bucket{}),
	}
	return f, errors.Join(errs...)
}

// cached may lack the newest Buckets.
func (f *finder) cached(ctx context.Context, claim *cosiapi.BucketClaim) ([]cosiapi.Bucket, error) {
	var buckets cosiapi.BucketList
	if err := f.cache.List(ctx, &buckets, client.MatchingFields{byClaim: client.ObjectKeyFromObject(claim).String()}); err != nil {
		return nil, fmt.Errorf("listing Buckets: %w", err)
	}
	return buckets.Items, nil
}

// complete includes every Bucket that is older than the claim or its class.
func (f *finder) complete(ctx context.Context, claim *cosiapi.BucketClaim, class *cosiapi.BucketClass) ([]cosiapi.Bucket, error) {
	// What a claim was waiting for, such as a namespace's label, may have come after its Bucket.
	waited := meta.FindStatusCondition(claim.Status.Conditions, cosiapi.ConditionReady) != nil
	if reached := f.latest(); !waited && notAfter(claim.ResourceVersion, reached.claims) && notAfter(class.ResourceVersion, reached.classes) {
		return f.cached(ctx, claim)
	}
	now := moment{claims: f.claims.LastStoreSyncResourceVersion(), classes: f.classes.LastStoreSyncResourceVersion()}
	// Version 0 asks the API server's memory: any other may scan etcd.
	var fresh cosiapi.BucketList
	if err := f.live.List(ctx, &fresh, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}},
		client.MatchingFields{"spec.bucketClaimRef.namespace": claim.Namespace, "spec.bucketClaimRef.name": claim.Name}); err != nil {
		return nil, fmt.Errorf("looking for the claim's Bucket: %w", err)
	}
	now.buckets = fresh.ResourceVersion
	f.await(now)
	// That memory can be behind ours, too.
	cached, err := f.cached(ctx, claim)
	return append(fresh.Items, cached...), err
}

func (f *finder) latest() moment {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.awaited != nil && notAfter(f.awaited.buckets, f.buckets.LastStoreSyncResourceVersion()) {
		f.reached, f.awaited = *f.awaited, nil
	}
	// Versions go back when etcd is restored from a backup.
	if f.reached.claims != "" && !notAfter(f.reached.claims, f.claims.LastStoreSyncResourceVersion()) {
		f.reached, f.awaited = moment{}, nil
	}
	return f.reached
}

// await keeps an earlier moment, or a cache that is always a little behind would reach none.
func (f *finder) await(m moment) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.awaited == nil {
		f.awaited = &m
	}
}

func notAfter(version, other string) bool {
	order, err := resourceversion.CompareResourceVersion(version, other)
	return err == nil && order <= 0
}
