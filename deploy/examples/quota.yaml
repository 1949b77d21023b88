# Limits how many buckets and keys a namespace can ask for. The class parameter
# "quota" limits the size of each bucket.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: buckets
spec:
  hard:
    count/bucketclaims.objectstorage.k8s.io: "10"
    count/bucketaccesses.objectstorage.k8s.io: "20"
