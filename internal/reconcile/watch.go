package reconcile

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

// Matching lists from the cache into list, and returns a request for each
// item. It is for the map functions of watches, which cannot return an error.
func Matching(ctx context.Context, cache client.Reader, list client.ObjectList, options ...client.ListOption) []ctrl.Request {
	var requests []ctrl.Request
	err := cache.List(ctx, list, append(options, client.UnsafeDisableDeepCopy)...)
	if err == nil {
		err = meta.EachListItem(list, func(item runtime.Object) error {
			if object, ok := item.(client.Object); ok {
				requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(object)})
			}
			return nil
		})
	}
	if err != nil && ctx.Err() == nil {
		ctrl.LoggerFrom(ctx).Error(err, "Listing the objects that a change affects")
	}
	return requests
}

// Index adds a field index over the objects of example's kind.
func Index[T client.Object](ctx context.Context, indexer client.FieldIndexer, example T, field string, values func(T) []string) error {
	return indexer.IndexField(ctx, example, field, func(object client.Object) []string {
		if typed, ok := object.(T); ok {
			return values(typed)
		}
		return nil
	})
}

// Edited reports whether anything but the status differs between two states of an object.
func Edited(before, after client.Object) bool {
	return before.GetUID() != after.GetUID() ||
		before.GetGeneration() != after.GetGeneration() ||
		!before.GetDeletionTimestamp().Equal(after.GetDeletionTimestamp()) ||
		!slices.Equal(before.GetFinalizers(), after.GetFinalizers()) ||
		!maps.Equal(before.GetLabels(), after.GetLabels()) ||
		!maps.Equal(before.GetAnnotations(), after.GetAnnotations())
}

// IgnoreStatus drops updates of the status alone, so that reporting a failure
// does not cut its backoff short.
func IgnoreStatus() predicate.Predicate {
	return predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool { return Edited(e.ObjectOld, e.ObjectNew) }}
}
