# A complete set of values, for the MinIO of minio.yaml. The end-to-end tests
# install the chart with them.
image:
  repository: localhost/cistern
  pullPolicy: Never

backends:
  minio:
    type: minio
    endpoint: http://minio.minio.svc:9000
    credentialsSecret: minio-admin
    defaultClasses: true
