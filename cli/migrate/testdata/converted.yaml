apiVersion: objectstorage.k8s.io/v1alpha2
kind: Bucket
metadata:
  name: bucket-6f1c0d52
spec:
  bucketClaimRef:
    name: photos
    namespace: shop
  deletionPolicy: Retain
  driverName: s3.cistern.dev
  existingBucketID: shop-photos
  parameters:
    versioning: "true"
  protocols:
  - S3
---
apiVersion: objectstorage.k8s.io/v1alpha2
kind: BucketClass
metadata:
  name: standard
spec:
  deletionPolicy: Delete
  driverName: s3.cistern.dev
  parameters:
    versioning: "true"
---
apiVersion: objectstorage.k8s.io/v1alpha2
kind: BucketAccessClass
metadata:
  name: keys
spec:
  authenticationType: Key
  driverName: s3.cistern.dev
---
apiVersion: objectstorage.k8s.io/v1alpha2
kind: BucketClaim
metadata:
  annotations:
    owner: Café team
  labels:
    app: gallery
  name: photos
  namespace: shop
spec:
  existingBucketName: bucket-6f1c0d52
  protocols:
  - S3
---
apiVersion: objectstorage.k8s.io/v1alpha2
kind: BucketAccess
metadata:
  name: gallery
  namespace: shop
spec:
  bucketAccessClassName: keys
  bucketClaims:
  - accessModes:
      objectData: ReadWrite
      objectMetadata: ReadWrite
    accessSecretName: photos-keys
    bucketClaimName: photos
  protocol: S3
---
# Other kinds keep their comments.
apiVersion: v1
kind: ConfigMap
metadata: {name: gallery, namespace: shop}
data:
  motd: |
    ---
    enabled: yes
