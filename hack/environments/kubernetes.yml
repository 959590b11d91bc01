# The programs of the local cluster.
name: tensor-operator-kubernetes
channels: [conda-forge, nodefaults]
dependencies:
  - kubernetes-server=1.34
  - kubernetes-node=1.34
  - kubernetes-client=1.34
  - kubernetes-helm=4
  - etcd
  - coredns
