# A bucket, with one key that reads and writes it and one that only reads it.
# The Secrets "photos" and "photos-read-only" appear beside the claim.
apiVersion: objectstorage.k8s.io/v1alpha2
kind: BucketClaim
metadata:
  name: photos
spec:
  # With "standard", the bucket and its data would outlive the claim.
  bucketClassName: scratch
  protocols: [S3]
---
apiVersion: objectstorage.k8s.io/v1alpha2
kind: BucketAccess
metadata:
  name: photos
spec:
  bucketAccessClassName: standard
  protocol: S3
  bucketClaims:
    - bucketClaimName: photos
      accessSecretName: photos
      accessModes: {objectData: ReadWrite}
---
apiVersion: objectstorage.k8s.io/v1alpha2
kind: BucketAccess
metadata:
  name: photos-read-only
spec:
  bucketAccessClassName: standard
  protocol: S3
  bucketClaims:
    - bucketClaimName: photos
      accessSecretName: photos-read-only
      accessModes: {objectData: ReadOnly}
