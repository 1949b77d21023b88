apiVersion: v1
kind: List
metadata:
  resourceVersion: ""
items:
- apiVersion: objectstorage.k8s.io/v1alpha1
  kind: BucketClass
  metadata:
    name: standard
  driverName: s3.cistern.dev
  deletionPolicy: Delete
  parameters:
    versioning: "true"
- apiVersion: objectstorage.k8s.io/v1alpha1
  kind: BucketAccessClass
  metadata:
    name: keys
  driverName: s3.cistern.dev
  authenticationType: KEY
- apiVersion: objectstorage.k8s.io/v1alpha1
  kind: BucketClaim
  metadata:
    name: photos
    namespace: shop
    uid: 6f1c0d52-0c57-4a0c-9d6b-0a8f6f3a7b11
    resourceVersion: "812"
    creationTimestamp: "2025-03-01T09:00:00Z"
    finalizers:
    - cosi.objectstorage.k8s.io/bucketclaim-protection
    labels:
      app: gallery
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"objectstorage.k8s.io/v1alpha1","kind":"BucketClaim"}
      owner: Café team
  spec:
    bucketClassName: standard
    protocols:
    - s3
  status:
    bucketName: bucket-6f1c0d52
    bucketReady: true
- apiVersion: objectstorage.k8s.io/v1alpha1
  kind: BucketAccess
  metadata:
    name: gallery
    namespace: shop
  spec:
    bucketAccessClassName: keys
    bucketClaimName: photos
    credentialsSecretName: photos-keys
  status:
    accessGranted: true
    accountID: ba-1
- apiVersion: objectstorage.k8s.io/v1alpha1
  kind: Bucket
  metadata:
    name: bucket-6f1c0d52
    uid: 0e3f5f0a-51a1-4f1f-8a53-55a2f1b0c9d2
    finalizers:
    - cosi.objectstorage.k8s.io/bucket-protection
  spec:
    bucketClaim:
      name: photos
      namespace: shop
      uid: 6f1c0d52-0c57-4a0c-9d6b-0a8f6f3a7b11
    bucketClassName: standard
    deletionPolicy: Delete
    driverName: s3.cistern.dev
    parameters:
      versioning: "true"
    protocols:
    - s3
  status:
    bucketID: shop-photos
    bucketReady: true
---
# Other kinds keep their comments.
apiVersion: v1
kind: ConfigMap
metadata: {name: gallery, namespace: shop}
data:
  motd: |
    ---
    enabled: yes
