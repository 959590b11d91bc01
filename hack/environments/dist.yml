# What `make dist` packs a release with. hack/dist adds staticx, which conda-forge lacks.
name: tensor-operator-dist
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pip
  - python-build
  - setuptools<81
  - patchelf
  - kubernetes-helm=4
