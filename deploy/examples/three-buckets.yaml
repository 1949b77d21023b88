# One key over three buckets. Each bucket has a Secret, and all three hold the
# same key, so prefixes are needed only to tell the buckets' names apart.
apiVersion: objectstorage.k8s.io/v1alpha2
kind: BucketClaim
metadata:
  name: uploads
spec:
  bucketClassName: scratch
---
apiVersion: objectstorage.k8s.io/v1alpha2
kind: BucketClaim
metadata:
  name: thumbnails
spec:
  bucketClassName: scratch
---
apiVersion: objectstorage.k8s.io/v1alpha2
kind: BucketClaim
metadata:
  name: archive
spec:
  bucketClassName: scratch
---
apiVersion: objectstorage.k8s.io/v1alpha2
kind: BucketAccess
metadata:
  name: resizer
spec:
  bucketAccessClassName: standard
  protocol: S3
  bucketClaims:
    - bucketClaimName: uploads
      accessSecretName: uploads
      accessModes: {objectData: ReadWrite}
    - bucketClaimName: thumbnails
      accessSecretName: thumbnails
      accessModes: {objectData: ReadWrite}
    - bucketClaimName: archive
      accessSecretName: archive
      accessModes: {objectData: ReadWrite}
---
apiVersion: v1
kind: Pod
metadata:
  name: resizer
spec:
  restartPolicy: OnFailure
  securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
  initContainers:
    - name: upload
      image: docker.io/rclone/rclone:1.73.3
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      args: [copyto, /etc/hostname, ":s3:$(BUCKET_NAME)/hello", --s3-env-auth, --s3-provider=Other, --s3-no-check-bucket]
      envFrom: &buckets
        - secretRef: {name: uploads}
        - {secretRef: {name: thumbnails}, prefix: THUMBNAILS_}
        - {secretRef: {name: archive}, prefix: ARCHIVE_}
    - name: copy
      image: docker.io/rclone/rclone:1.73.3
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      args: [copy, ":s3:$(BUCKET_NAME)", ":s3:$(THUMBNAILS_BUCKET_NAME)", --s3-env-auth, --s3-provider=Other, --s3-no-check-bucket]
      envFrom: *buckets
    - name: archive
      image: docker.io/rclone/rclone:1.73.3
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      args: [move, ":s3:$(THUMBNAILS_BUCKET_NAME)", ":s3:$(ARCHIVE_BUCKET_NAME)", --s3-env-auth, --s3-provider=Other, --s3-no-check-bucket]
      envFrom: *buckets
  containers:
    - name: read
      image: docker.io/rclone/rclone:1.73.3
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      args: [cat, ":s3:$(ARCHIVE_BUCKET_NAME)/hello", --s3-env-auth, --s3-provider=Other, --s3-no-check-bucket]
      envFrom: *buckets
