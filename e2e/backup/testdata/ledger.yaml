# A database in miniature. It counts, and makes each number durable in its log
# before it writes it to its data, so at any one moment the log is level with
# the data or one ahead. It counts only while the file /tmp/run exists.
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: ledger }
spec:
  selector:
    matchLabels: { app: ledger }
  template:
    metadata:
      labels: { app: ledger }
    spec:
      terminationGracePeriodSeconds: 1
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: ledger
          image: localhost/busybox:1
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          command:
            - sh
            - -ec
            - |
              trap exit TERM
              until [ -e /tmp/run ]; do sleep 0.2; done
              n=0
              while [ -e /tmp/run ]; do
                n=$((n + 1))
                for file in /log/count /data/count; do
                  printf '%09d' $n | dd of=$file conv=notrunc,fsync status=none
                done
                sleep 0.002
              done
              sleep 86400 & wait
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: log, mountPath: /log }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: &claim
        storageClassName: $NAMESPACE
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 16Mi } }
    - metadata: { name: log }
      spec: *claim
