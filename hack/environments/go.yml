# What builds kube-router for the tests of NetworkPolicy.
name: tensor-operator-go
channels: [conda-forge, nodefaults]
dependencies:
  - go-nocgo
