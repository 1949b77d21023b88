# A back end under a private CA, which reaches the application in its Secret.
# The classes assume these chart values:
#
#   backends:
#     private:
#       type: minio
#       driverName: private.s3.cistern.dev
#       endpoint: https://...
#       credentialsSecret: ...
#       ca: {configMap: ...}
apiVersion: objectstorage.k8s.io/v1alpha2
kind: BucketClass
metadata:
  name: private
spec:
  driverName: private.s3.cistern.dev
  deletionPolicy: Delete
  parameters:
    deleteContents: "true"
---
apiVersion: objectstorage.k8s.io/v1alpha2
kind: BucketAccessClass
metadata:
  name: private
spec:
  driverName: private.s3.cistern.dev
  authenticationType: Key
---
apiVersion: objectstorage.k8s.io/v1alpha2
kind: BucketClaim
metadata:
  name: ledger
spec:
  bucketClassName: private
---
apiVersion: objectstorage.k8s.io/v1alpha2
kind: BucketAccess
metadata:
  name: ledger
spec:
  bucketAccessClassName: private
  protocol: S3
  bucketClaims:
    - bucketClaimName: ledger
      accessSecretName: ledger
      accessModes: {objectData: ReadWrite}
---
apiVersion: v1
kind: Pod
metadata:
  name: ledger
spec:
  restartPolicy: OnFailure
  securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: write
      image: docker.io/rclone/rclone:1.73.3
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      args: [copyto, /etc/hostname, ":s3:$(BUCKET_NAME)/hello", --s3-env-auth, --s3-provider=Other, --s3-no-check-bucket]
      envFrom:
        - secretRef: {name: ledger}
      env:
        # The AWS command line and SDKs read AWS_CA_BUNDLE instead.
        - {name: SSL_CERT_FILE, value: /etc/s3/ca.crt}
      volumeMounts:
        - {name: ca, mountPath: /etc/s3, readOnly: true}
  volumes:
    - name: ca
      secret:
        secretName: ledger
        items: [{key: COSI_CERTIFICATE_AUTHORITY, path: ca.crt}]
