package v1alpha2

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// MultiBucketAccess says whether one access may name several claims.
// +kubebuilder:validation:Enum=SingleBucket;MultipleBuckets
type MultiBucketAccess string

// The values of MultiBucketAccess.
const (
	MultiBucketAccessSingleBucket    MultiBucketAccess = "SingleBucket"
	MultiBucketAccessMultipleBuckets MultiBucketAccess = "MultipleBuckets"
)

// DisallowedBucketAccessModes lists the modes that a class refuses.
type DisallowedBucketAccessModes struct {
	// ObjectData lists the refused modes for objects' contents.
	// +listType=set
	// +kubebuilder:validation:MaxItems=3
	// +optional
	ObjectData []AccessMode `json:"objectData,omitempty"`
	// ObjectMetadata lists the refused modes for objects' tags.
	// +listType=set
	// +kubebuilder:validation:MaxItems=3
	// +optional
	ObjectMetadata []AccessMode `json:"objectMetadata,omitempty"`
	// BucketMetadata lists the refused modes for the bucket's settings.
	// +listType=set
	// +kubebuilder:validation:MaxItems=3
	// +optional
	BucketMetadata []AccessMode `json:"bucketMetadata,omitempty"`
}

// BucketAccessClassSpec sets how access is granted, and its limits.
// +kubebuilder:validation:XValidation:rule="self.driverName == oldSelf.driverName",message="driverName is immutable"
// +kubebuilder:validation:XValidation:rule="self.authenticationType == oldSelf.authenticationType",message="authenticationType is immutable"
// +kubebuilder:validation:XValidation:rule="has(self.parameters) ? has(oldSelf.parameters) && self.parameters == oldSelf.parameters : !has(oldSelf.parameters)",message="parameters is immutable"
// +kubebuilder:validation:XValidation:rule="has(self.multiBucketAccess) ? has(oldSelf.multiBucketAccess) && self.multiBucketAccess == oldSelf.multiBucketAccess : !has(oldSelf.multiBucketAccess)",message="multiBucketAccess is immutable"
// +kubebuilder:validation:XValidation:rule="has(self.disallowedBucketAccessModes) ? has(oldSelf.disallowedBucketAccessModes) && self.disallowedBucketAccessModes == oldSelf.disallowedBucketAccessModes : !has(oldSelf.disallowedBucketAccessModes)",message="disallowedBucketAccessModes is immutable"
type BucketAccessClassSpec struct {
	// DriverName names the driver that grants access.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`
	DriverName string `json:"driverName"`
	// AuthenticationType says whether applications get a key, or use their ServiceAccount.
	AuthenticationType AuthenticationType `json:"authenticationType"`
	// Parameters are passed to the driver, apart from rotateEvery,
	// rotationOverlap and legacyBucketInfo, on which the provisioner acts.
	// +kubebuilder:validation:MaxProperties=512
	// +optional
	Parameters map[string]string `json:"parameters,omitempty"`
	// MultiBucketAccess says whether one access may name several claims.
	// +kubebuilder:default=SingleBucket
	// +optional
	MultiBucketAccess MultiBucketAccess `json:"multiBucketAccess,omitempty"`
	// DisallowedBucketAccessModes lists the modes that the class refuses.
	// +optional
	DisallowedBucketAccessModes *DisallowedBucketAccessModes `json:"disallowedBucketAccessModes,omitempty"`
	// AllowedNamespaces selects, by their labels, the namespaces that may use
	// the class. Unset allows all. It may change, and then applies to what is
	// not yet bound or granted. It is Cistern's.
	// +optional
	AllowedNamespaces *metav1.LabelSelector `json:"allowedNamespaces,omitempty"`
}

// BucketAccessClass is a kind of access that an administrator offers.
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=baclass,categories=cosi
// +kubebuilder:metadata:annotations="api-approved.kubernetes.io=unapproved, follows the v1alpha2 draft of KEP-1979"
// +kubebuilder:printcolumn:name=Driver,type=string,JSONPath=`.spec.driverName`
// +kubebuilder:printcolumn:name=Authentication,type=string,JSONPath=`.spec.authenticationType`
// +kubebuilder:printcolumn:name=Buckets,type=string,JSONPath=`.spec.multiBucketAccess`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type BucketAccessClass struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec BucketAccessClassSpec `json:"spec"`
}

// BucketAccessClassList is a list of BucketAccessClass objects.
// +kubebuilder:object:root=true
type BucketAccessClassList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []BucketAccessClass `json:"items"`
}
