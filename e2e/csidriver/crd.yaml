# The fields of upstream's kind, whose own definition is in no Go module that we use.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: snapshotmetadataservices.cbt.storage.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, for tests only
spec:
  group: cbt.storage.k8s.io
  scope: Cluster
  names: { kind: SnapshotMetadataService, plural: snapshotmetadataservices }
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [address, audience, caCert]
              properties:
                address: { type: string }
                audience: { type: string }
                caCert: { type: string, format: byte }
