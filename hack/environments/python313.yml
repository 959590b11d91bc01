# The first Python whose urllib3 checks certificates strictly, with the package's own needs alone.
name: tensor-operator-python313
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.13
  - python-kubernetes
  - urllib3>=2.4
