package v1alpha2

// Finalizer protects claims, Buckets, accesses and their Secrets.
const Finalizer = "objectstorage.k8s.io/protection"

// Annotations by which the controller and the provisioner order their work.
const (
	// AnnotationClaimBeingDeleted is on a Bucket whose claim is going or gone.
	AnnotationClaimBeingDeleted = "objectstorage.k8s.io/bucketclaim-being-deleted"
	// AnnotationHasAccessReferences is on a claim that an access holds.
	AnnotationHasAccessReferences = "objectstorage.k8s.io/has-bucketaccess-references"
	// AnnotationCleanupFinished is on an access whose keys are revoked.
	AnnotationCleanupFinished = "objectstorage.k8s.io/sidecar-cleanup-finished"
	// AnnotationAccessReference is on a Secret, and holds its access's namespace/name.
	AnnotationAccessReference = "objectstorage.k8s.io/bucketaccess-reference"
	// AnnotationClaimReference is on a Secret, and holds its claim's namespace/name.
	AnnotationClaimReference = "objectstorage.k8s.io/bucketclaim-reference"

	// Upstream's code drops a letter from the group in this one annotation.
	annotationClaimBeingDeletedUpstream = "objectstorage.k8.io/bucketclaim-being-deleted"
)

// Cistern's own labels and annotations.
const (
	// LabelDriver names the driver on an access's Secrets and on a provisioner's Lease.
	LabelDriver = "cistern.dev/driver"
	// LabelAccessUID names the access that owns a Secret.
	LabelAccessUID = "cistern.dev/access-uid"
	// AnnotationRotate on an access replaces its keys each time the value changes.
	AnnotationRotate = "cistern.dev/rotate"
	// AnnotationReadOnly on a Bucket, with any value, refuses new accesses that could write.
	AnnotationReadOnly = "cistern.dev/read-only"
	// AnnotationOverridePrefix, followed by a parameter's name, replaces that parameter on one Bucket.
	AnnotationOverridePrefix = "override.cistern.dev/"
)

// Condition types.
const (
	// ConditionProvisioned is True once the driver made the object, also through
	// outages, and False when that cannot succeed or the object is lost.
	ConditionProvisioned = "Provisioned"
	// ConditionProvisionFailed is True when the last call to the driver failed.
	ConditionProvisionFailed = "ProvisionFailed"
	// ConditionResourcesValidated is True when the object and all that it names
	// are valid, and Unknown while it waits for one of them.
	ConditionResourcesValidated = "ResourcesValidated"
	// ConditionReady is True when the object can be used. It is Cistern's.
	ConditionReady = "Ready"
	// ConditionUnused is True on a claim that no access names. It is Cistern's.
	ConditionUnused = "Unused"
)
