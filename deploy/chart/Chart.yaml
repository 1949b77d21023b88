apiVersion: v2
name: cistern
description: S3 buckets, credentials and volume backups for Kubernetes
type: application
version: 0.1.0
appVersion: v0.1.0
# ValidatingAdmissionPolicy became stable in 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [cosi, s3, backup]
