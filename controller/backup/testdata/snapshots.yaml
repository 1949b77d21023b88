# Retain shows that Cistern's own snapshots go whatever their class says.
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata: {name: files}
driver: files.test
deletionPolicy: Retain
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata: {name: tracked}
driver: tracked.test
deletionPolicy: Delete
---
apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshotClass
metadata: {name: files}
driver: files.test
deletionPolicy: Retain
---
apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshotClass
metadata: {name: tracked}
driver: tracked.test
deletionPolicy: Delete
---
# Its certificate is no certificate, so movers fall back without connecting.
apiVersion: cbt.storage.k8s.io/v1beta1
kind: SnapshotMetadataService
metadata: {name: tracked.test}
spec: {address: "127.0.0.1:1", audience: tracked, caCert: bm9uZQ==}
