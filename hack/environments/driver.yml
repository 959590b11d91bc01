# What the driver image holds besides our package. Users' scripts run on this.
name: tensor-operator-driver
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - tensorflow-cpu=2.19.1
  - keras>=3.11,<3.17
  - jax=0.9
  - jaxlib=0.9=cpu*
  - python-kubernetes
  - pathspec
  - tqdm
  - pip
  - setuptools
  - bash
  - coreutils
