apiVersion: v1
kind: PersistentVolume
metadata: { name: $NAMESPACE }
spec:
  capacity: { storage: 1Mi }
  accessModes: [ReadWriteOnce]
  hostPath: { path: /var/lib/$NAMESPACE }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  labels: { app: db }
spec:
  volumeName: $NAMESPACE
  storageClassName: ""
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: 1Mi } }
