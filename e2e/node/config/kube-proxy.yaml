apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: { kubeconfig: /run/node/kube-proxy.conf }
mode: nftables
clusterCIDR: 10.244.0.0/22
oomScoreAdj: 0
# Zero leaves these sysctls alone: nf_conntrack_max is host-wide.
conntrack: { maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s }
