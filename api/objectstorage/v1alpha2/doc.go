// Package v1alpha2 holds the five kinds of the Container Object Storage
// Interface, as KEP-1979 stood in February 2026. Fields that the KEP lacks say
// that they are Cistern's.
//
// +kubebuilder:object:generate=true
// +groupName=objectstorage.k8s.io
package v1alpha2

//go:generate sh -c "$(../../../tools/find controller-gen) object crd paths=. output:crd:dir=../../../deploy/crds"

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API group and version of this package.
var GroupVersion = schema.GroupVersion{Group: "objectstorage.k8s.io", Version: "v1alpha2"}

// AddToScheme registers the kinds of this package.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&BucketClass{}, &BucketClassList{},
		&BucketAccessClass{}, &BucketAccessClassList{},
		&Bucket{}, &BucketList{},
		&BucketClaim{}, &BucketClaimList{},
		&BucketAccess{}, &BucketAccessList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
