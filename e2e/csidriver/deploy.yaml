# The test driver with upstream's snapshot controller and sidecars. The suite
# fills in the image. This is test equipment: it is not least privilege.
apiVersion: v1
kind: Namespace
metadata: { name: loop-csi }
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: driver, namespace: loop-csi }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: loop-csi }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin }
subjects: [{ kind: ServiceAccount, name: driver, namespace: loop-csi }]
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: { name: loop.test.cistern.dev }
spec: { attachRequired: true, fsGroupPolicy: File }
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: loop
  annotations: { snapshot.storage.kubernetes.io/is-default-class: "true" }
driver: loop.test.cistern.dev
deletionPolicy: Delete
---
apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshotClass
metadata:
  name: loop
  annotations: { groupsnapshot.storage.kubernetes.io/is-default-class: "true" }
driver: loop.test.cistern.dev
deletionPolicy: Delete
---
apiVersion: v1
kind: Service
metadata: { name: driver, namespace: loop-csi }
spec:
  selector: { app: loop-csi }
  ports:
    - { name: metadata, port: 6443 }
    - { name: control, port: 8080 }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: driver, namespace: loop-csi }
spec:
  selector:
    matchLabels: { app: loop-csi }
  template:
    metadata:
      labels: { app: loop-csi }
    spec:
      terminationGracePeriodSeconds: 2
      serviceAccountName: driver
      # For the node's mkfs.ext4, which the driver reaches through /proc/1/root.
      hostPID: true
      containers:
        # Tests kill and slow down the node's containers from here.
        - name: shell
          image: localhost/busybox:1
          securityContext: { privileged: true }
        - name: driver
          image: $IMAGE
          command: [/bin/csidriver]
          securityContext: { privileged: true, runAsUser: 0 }
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          readinessProbe:
            tcpSocket: { port: 8080 }
            periodSeconds: 1
          volumeMounts:
            - &socket { name: socket, mountPath: /csi }
            - { name: data, mountPath: /data }
            - { name: devices, mountPath: /node/dev }
            - { name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional }
        - name: registrar
          image: $IMAGE
          command: [/bin/csi-node-driver-registrar, --csi-address=/csi/csi.sock, --kubelet-registration-path=/var/lib/kubelet/plugins/loop-csi/csi.sock]
          securityContext: &root { runAsUser: 0 }
          volumeMounts:
            - *socket
            - { name: registration, mountPath: /registration }
        # The default of 5 requests a second would be most of what the tests wait for.
        - name: provisioner
          image: $IMAGE
          # When it loses a race to take its finalizer off a snapshot, only its sweep tries again.
          command: [/bin/csi-provisioner, --csi-address=/csi/csi.sock, --default-fstype=ext4, --timeout=5m, --kube-api-qps=200, --kube-api-burst=400, --retry-interval-max=2s, --snapshot-orphan-sweep-interval=5s]
          securityContext: *root
          volumeMounts: [*socket]
        - name: snapshotter
          image: $IMAGE
          command: [/bin/csi-snapshotter, --csi-address=/csi/csi.sock, --timeout=5m, --kube-api-qps=200, --kube-api-burst=400, --retry-interval-max=2s]
          securityContext: *root
          volumeMounts: [*socket]
        - name: snapshot-controller
          image: $IMAGE
          command: [/bin/snapshot-controller, --kube-api-qps=200, --kube-api-burst=400, --retry-interval-max=2s]
      volumes:
        - { name: socket, hostPath: { path: /var/lib/kubelet/plugins/loop-csi, type: DirectoryOrCreate } }
        - { name: data, hostPath: { path: /var/lib/loop-csi, type: DirectoryOrCreate } }
        - { name: devices, hostPath: { path: /dev } }
        - { name: kubelet, hostPath: { path: /var/lib/kubelet } }
        - { name: registration, hostPath: { path: /var/lib/kubelet/plugins_registry } }
