# The S3 server of the tests, and a client that is not ours.
name: tensor-operator-storage
channels: [conda-forge, nodefaults]
dependencies:
  - seaweedfs=4
  - curl
