apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
# Fail rather than write a sysctl.
protectKernelDefaults: true
oomScoreAdj: 0
# The disk and the memory are the host's, so their use says nothing about the node.
evictionHard:
  memory.available: 0%
  nodefs.available: 0%
  nodefs.inodesFree: 0%
  imagefs.available: 0%
  imagefs.inodesFree: 0%
imageGCHighThresholdPercent: 100
imageGCLowThresholdPercent: 99
localStorageCapacityIsolation: false
# An attached volume is not mounted until the next status update.
nodeStatusUpdateFrequency: 500ms
volumePluginDir: /var/lib/flex
clusterDNS: [10.200.0.1]
clusterDomain: cluster.local
resolvConf: ""
tlsCertFile: node.crt
tlsPrivateKeyFile: node.key
authentication:
  x509: { clientCAFile: ca.crt }
# Only the API server has a certificate from that authority.
authorization: { mode: AlwaysAllow }
