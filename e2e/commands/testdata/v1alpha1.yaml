# One bucket in use, with the finalizers that upstream's v0.2.2 leaves on it.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: objectstorage.k8s.io/v1alpha1
kind: BucketClass
metadata: {name: standard}
driverName: s3.cistern.dev
deletionPolicy: Delete
parameters: {namePrefix: shop-}
---
apiVersion: objectstorage.k8s.io/v1alpha1
kind: BucketAccessClass
metadata: {name: keys}
driverName: s3.cistern.dev
authenticationType: Key
---
apiVersion: objectstorage.k8s.io/v1alpha1
kind: BucketClaim
metadata:
  name: photos
  namespace: shop
  finalizers: [cosi.objectstorage.k8s.io/bucketclaim-protection]
spec: {bucketClassName: standard, protocols: [S3]}
---
apiVersion: objectstorage.k8s.io/v1alpha1
kind: Bucket
metadata:
  name: bucket-6f1c0d52
  finalizers: [cosi.objectstorage.k8s.io/bucket-protection]
spec:
  bucketClaim: {name: photos, namespace: shop}
  bucketClassName: standard
  deletionPolicy: Delete
  driverName: s3.cistern.dev
  parameters: {namePrefix: shop-}
  protocols: [S3]
---
apiVersion: objectstorage.k8s.io/v1alpha1
kind: BucketAccess
metadata:
  name: gallery
  namespace: shop
  finalizers: [cosi.objectstorage.k8s.io/bucketaccess-protection]
spec: {bucketAccessClassName: keys, bucketClaimName: photos, credentialsSecretName: photos-keys}
---
apiVersion: v1
kind: Secret
metadata:
  name: photos-keys
  namespace: shop
  finalizers: [cosi.objectstorage.k8s.io/secret-protection]
stringData: {BucketInfo: "{}"}
---
apiVersion: v1
kind: Secret
metadata: {name: unrelated, namespace: shop}
