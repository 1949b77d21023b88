package doctor

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	cosiapi "github.com/cistern-storage/cistern/api/objectstorage/v1alpha2"
)

// checkNamespaces finds accesses that Kubernetes left behind when it removed their
// namespace, as it may just after an API server starts.
func (e *exam) checkNamespaces(ctx context.Context) error {
	var accesses cosiapi.BucketAccessList
	var namespaces corev1.NamespaceList
	if err := e.ListAll(ctx, "", &accesses, &namespaces); err != nil {
		return err
	}
	gone := sets.New[string]()
	for _, access := range accesses.Items {
		gone.Insert(access.Namespace)
	}
	for _, namespace := range namespaces.Items {
		gone.Delete(namespace.Name)
	}
	if gone.Len() == 0 {
		e.pass("no access has outlived its namespace")
	} else {
		e.report(failed, "namespace "+some(sets.List(gone))+" is gone, but has accesses whose keys may still work",
			"create the namespace and delete it again")
	}
	return nil
}
