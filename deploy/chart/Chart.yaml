apiVersion: v2
name: cistern
description: S3 buckets, credentials and volume backups for Kubernetes
type: application
version: 0.1.0
appVersion: v0.1.0
# CRDs have selectable fields by default from 1.31.
kubeVersion: ">=1.31.0-0"
keywords: [cosi, s3, backup]
