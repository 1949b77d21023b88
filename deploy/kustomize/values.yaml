# The values from which generate.sh renders the manifests in this folder.
image:
  repository: localhost/cistern

backends:
  main:
    type: minio
    endpoint: http://minio.minio.svc:9000
    credentialsSecret: cistern-backend
    driverKeySecret: cistern-backend
    defaultClasses: true
