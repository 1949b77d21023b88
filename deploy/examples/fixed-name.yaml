# A bucket whose name is known in advance, for an application that needs it in
# its configuration. An administrator creates the class; the rest is the
# application's, here in the namespace "shop".
apiVersion: objectstorage.k8s.io/v1alpha2
kind: BucketClass
metadata:
  name: named
spec:
  driverName: s3.cistern.dev
  deletionPolicy: Retain
  parameters:
    nameTemplate: "{namespace}-{claim}"
---
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: objectstorage.k8s.io/v1alpha2
kind: BucketClaim
metadata:
  name: invoices
  namespace: shop
spec:
  bucketClassName: named
---
apiVersion: objectstorage.k8s.io/v1alpha2
kind: BucketAccess
metadata:
  name: invoices
  namespace: shop
spec:
  bucketAccessClassName: standard
  protocol: S3
  bucketClaims:
    - bucketClaimName: invoices
      accessSecretName: invoices
      accessModes: {objectData: ReadWrite}
---
apiVersion: v1
kind: Pod
metadata:
  name: invoices
  namespace: shop
spec:
  restartPolicy: OnFailure
  securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: write
      image: docker.io/rclone/rclone:1.73.3
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      args: [copyto, /etc/hostname, ":s3:shop-invoices/hello", --s3-env-auth, --s3-provider=Other, --s3-no-check-bucket]
      envFrom:
        - secretRef: {name: invoices}
